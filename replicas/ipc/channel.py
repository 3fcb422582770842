"""Pickled messages over a socket, on an event loop. Sending never blocks, so a stuck peer stalls no one."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LENGTH = struct.Struct("Q")
_READ_BYTES = 1 << 18


class Channel:
    def __init__(
        self, descriptor: int, on_message: Callable[[Any], None], on_close: Callable[[], None]
    ) -> None:
        """Takes ownership of the descriptor. `on_close` is called once the peer has gone."""
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(False)
        self._on_message, self._on_close = on_message, on_close
        self._unread, self._unsent = bytearray(), bytearray()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._is_open = True
        self._loop = asyncio.get_event_loop()
        self._loop.add_reader(descriptor, self._read)

    def send(self, message: object) -> None:
        """A message to a peer that has gone is dropped."""
        if self._is_open:
            data, is_writing = pickle.dumps(message, pickle.HIGHEST_PROTOCOL), bool(self._unsent)
            self._unsent += _LENGTH.pack(len(data)) + data
            if not is_writing and not self._write():
                self._loop.add_writer(self._socket.fileno(), self._write_rest)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            # The callbacks usually refer to the channel's owner, and that cycle would keep the owner alive.
            del self._on_message, self._on_close

    def _write(self) -> bool:
        """Returns whether all is sent."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # the reader will find that the peer has gone
            self._unsent.clear()
        return not self._unsent

    def _write_rest(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        size = 0
        with suppress(ConnectionError):
            size = self._socket.recv_into(self._buffer)
        if not size:
            on_close = self._on_close
            self.close()
            on_close()
        unread = self._unread
        unread += self._buffer[:size]
        while self._is_open and len(unread) >= _LENGTH.size:
            if len(unread) < (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
                return
            message = pickle.loads(unread[_LENGTH.size : end])
            del unread[:end]
            self._on_message(message)
