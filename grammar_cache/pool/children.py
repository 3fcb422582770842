"""Child processes for work that may hang or crash. Only a process can be stopped inside native code."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Any

import psutil

from grammar_cache.tokens.vocabulary import Vocabulary


class _ForkServer:
    def __init__(self) -> None:
        self.control, servers_end = Pipe()
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        with servers_end:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "grammar_cache.pool.fork_server", str(servers_end.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[servers_end.fileno()],
                env=os.environ | variables,
            )


_lock = threading.RLock()
_server: _ForkServer | None = None
_pickled = lru_cache(maxsize=32)(pickle.dumps)


def start_fork_server() -> _ForkServer:
    """It takes seconds to get ready, which can pass beside other work if this is called early."""
    global _server
    with _lock:
        if _server is None or _server.process.poll() is not None:
            _server = _ForkServer()
        return _server


class Child:
    """Runs `main(pipe, vocabularies, *arguments)`, and ends with this process at the latest."""

    def __init__(
        self, main: Callable[..., None], vocabularies: Mapping[str, Vocabulary], *arguments: Any
    ) -> None:
        self.pipe, childs_end = Pipe()
        self._exit_code: int | None = None
        with _lock, childs_end:
            self._server = server = start_fork_server()
            server.control.send((main, {name: _pickled(v) for name, v in vocabularies.items()}, arguments))
            send_handle(server.control, childs_end.fileno(), server.process.pid)
            self._process = psutil.Process(server.control.recv())

    def cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return sum(self._process.cpu_times()[:2])
        return 0

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def reap(self) -> int:
        """Kills it, and returns its exit code, which is a signal's number negated. This may block."""
        self.kill()
        with _lock:
            if self._exit_code is None:
                self._exit_code = -signal.SIGKILL
                with suppress(EOFError, OSError):  # the fork server was killed too
                    self._server.control.send(self._process.pid)
                    self._exit_code = self._server.control.recv()
            return self._exit_code


def limit_memory(extra_bytes: int) -> None:
    """For a child to call: it may grow by this much."""
    cap = psutil.Process().memory_info().vms + extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
