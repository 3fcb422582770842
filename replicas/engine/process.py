"""The engine process's entry point: loads the model, then alternates between steps and messages.

The event loop runs only inside `_listen`, so messages are handled between the parts of a step, without locks.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pkgutil import resolve_name
from typing import Any, NoReturn

from replicas.engine.core import EngineCore
from replicas.engine.encoder_queue import EncoderQueue, EncodeTask
from replicas.engine.garbage import tune_garbage_collector
from replicas.engine.inputs import InputLoader
from replicas.engine.link import WorkerLink
from replicas.ipc import messages
from replicas.ipc.channel import Channel
from replicas.ipc.shared_rows import SharedRows
from replicas.model.backends.selection import describe_device
from replicas.model.runner import ModelRunner
from replicas.parallel.ranks import JoinedRanks
from replicas.request import GenerationRequest
from replicas.sampling.kernels import bitmask_width
from replicas.settings import EngineSettings


class EngineServer:
    def __init__(self, descriptor: int, handles: Connection) -> None:
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._loop.set_exception_handler(self._keep_fault)
        self._fault: BaseException | None = None
        self.supervisor = Channel(descriptor, self._handle, on_close=partial(os._exit, 0))
        self._handles = handles
        self._holding: dict[int, asyncio.Task[None]] = {}

    def load(
        self, settings: EngineSettings, new_runner: Callable[..., ModelRunner], host: str, ranks: int
    ) -> None:
        joined = None
        if ranks > 1:
            joined, meeting = JoinedRanks.lead(host, ranks)
            self.supervisor.send(meeting)
            joined.meet()
        self._runner = runner = new_runner(settings, ranks=joined)
        self._core = EngineCore(runner, settings, self._listen, self._fail)
        self._encoder_queue = EncoderQueue(self._step)
        self._inputs = InputLoader(runner, settings, self._queue_encoding)
        tune_garbage_collector()
        self.supervisor.send(messages.Ready(describe_device(settings.gpu_share), runner.weights))

    def serve(self) -> NoReturn:
        while True:
            is_busy = self._step()
            if self._encoder_queue.waiting and (tower := self._runner.vision):
                self._encoder_queue.run_next(tower)
            elif not is_busy:
                self._listen(None)

    def _step(self) -> bool:
        self._listen(0)
        return self._core.step()

    def _listen(self, seconds: float | None) -> None:
        """Runs the event loop until there is new work for a step, or for `seconds` at most."""
        timer = None if seconds is None else self._loop.call_later(seconds, self._loop.stop)
        self._loop.run_forever()
        if timer:
            timer.cancel()
        if self._fault:
            raise self._fault

    def _keep_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Makes a handler's error fatal. asyncio would only log it, and leave the scheduler half updated."""
        if "handle" in context:
            self._fault = context["exception"]
            loop.stop()
        else:
            loop.default_exception_handler(context)

    def _handle(self, message: object) -> None:
        match message:
            case messages.Connect():
                self._connect(recv_handle(self._handles), recv_handle(self._handles))
            case messages.LoadInputs(job, request):
                self._holding[job] = self._loop.create_task(self._hold(job, request))
            case messages.ReleaseInputs(job):
                self._holding.pop(job).cancel()
            case messages.Ping():
                stats = self._core.stats() | {"encoded_images": self._inputs.images.misses}
                self.supervisor.send(messages.Status(stats, self._inputs.adapters.ids))

    def _connect(self, socket: int, masks: int) -> None:
        def receive(reply: messages.WorkerReply) -> None:
            self._core.receive(link, reply)
            self._loop.stop()

        def disconnect() -> None:
            self._core.disconnect(link)
            link.masks.close()
            self._loop.stop()

        channel = Channel(socket, receive, disconnect)
        link = WorkerLink(channel.send, SharedRows(masks, bitmask_width(self._runner.vocabulary_size)))

    async def _hold(self, job: int, request: GenerationRequest) -> None:
        try:
            async with self._inputs.holding(request) as self._core.inputs[job]:
                self.supervisor.send(messages.InputsLoaded(job))
                await self._loop.create_future()  # until it is cancelled
        except Exception as error:
            self._fail(job, error)
        finally:
            self._core.inputs.pop(job, None)

    def _queue_encoding(self, encoding: EncodeTask) -> None:
        self._encoder_queue.waiting.append(encoding)
        self._loop.stop()

    def _fail(self, job: int, error: Exception) -> None:
        self.supervisor.send(messages.Failed(job, messages.picklable_error(error)))


def _exit_with_supervisor(lifeline: Connection) -> None:
    """Exits when the supervisor's end closes. Runs on a thread, since a step or a download may be stuck."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(0)


def main(descriptor: int, handles: Connection, lifeline: Connection) -> None:
    # Ctrl-C reaches the whole process group, but requests must be allowed to drain.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    settings, new_runner, host, ranks = lifeline.recv()
    threading.Thread(target=_exit_with_supervisor, args=(lifeline,), daemon=True).start()
    server = EngineServer(descriptor, handles)
    try:
        server.load(settings, resolve_name(new_runner), host, ranks)
        server.serve()
    except BaseException as error:
        logging.getLogger(__name__).exception("The engine died")
        server.supervisor.send(messages.Died(messages.picklable_error(error)))
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), Connection(int(sys.argv[2])), Connection(int(sys.argv[3])))
