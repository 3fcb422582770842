"""The async front of a model's engine process and workers (vLLM's `AsyncLLM`). Use it from one event loop."""

import asyncio
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import count
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Self

from grammar_cache.compiled import CompiledConstraint
from grammar_cache.forking.children import run_module, start_fork_server
from replicas.errors import EngineStoppedError, EngineUnavailableError
from replicas.events import Event, Finish
from replicas.ipc import messages
from replicas.ipc.channel import Channel
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings
from replicas.supervisor.supervised_job import SupervisedJob
from replicas.supervisor.worker_pool import WorkerPool
from replicas.supervisor.worker_process import warm_up_workers

_POLL_INTERVAL_S = 0.1
_JOB_NUMBERS = (1 << 31) - 1
"""Job numbers wrap here, to fit the int32 in a worker's heartbeat."""


class Engine:
    new_runner = "replicas.model.runner:ModelRunner"
    """The class that runs the model in the engine's process. A benchmark substitutes a stub."""

    device: str
    weights: str

    def __init__(
        self, settings: EngineSettings, host: str, ranks: int, gather: Callable[[messages.Meeting], None]
    ) -> None:
        """Use `start`."""
        self.status = messages.Status({}, [])
        """The reply to the latest answered ping, so one health check old."""
        self._step_timeout_s, self._gather = settings.step_timeout_s, gather
        self._loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[messages.Ready] = self._loop.create_future()
        self._jobs: dict[int, SupervisedJob] = {}
        self._numbers = count()
        self._stop_reason: str | None = None
        self._pinged_at: float | None = None
        start_fork_server()
        ours, theirs = socket.socketpair()
        (self._handles, their_handles), (self._lifeline, their_lifeline) = Pipe(), Pipe()
        with theirs, their_handles, their_lifeline:
            descriptors = [each.fileno() for each in (theirs, their_handles, their_lifeline)]
            self.process = run_module("replicas.engine.process", descriptors)
        self._lifeline.send((settings, self.new_runner, host, ranks))
        self._channel = Channel(ours.detach(), self._receive, lambda: self.stop("The engine's process died."))
        self.workers = WorkerPool(settings, self._connect)

    @classmethod
    async def start(
        cls,
        settings: EngineSettings,
        host: str = "127.0.0.1",
        ranks: int = 1,
        gather: Callable[[messages.Meeting], None] = lambda _: None,
    ) -> Self:
        """With several `ranks`, `host` is the rendezvous address, and `gather` must start the other ranks."""
        engine = cls(settings, host, ranks, gather)
        try:
            try:
                await asyncio.to_thread(warm_up_workers, settings)  # while the engine loads
            except ChildProcessError:
                await engine._ready  # if the engine fails too, its error is the clearer one
                raise
            engine.device, engine.weights = await engine._ready
            engine.workers.start_common_lane()
        except BaseException:
            engine.close()
            raise
        engine._poll()
        return engine

    async def generate(
        self, request: GenerationRequest, constraint: CompiledConstraint | None, is_streamed: bool = False
    ) -> AsyncGenerator[list[Event], None]:
        """Yields the events that have arrived since the last yield.

        Closing or cancelling frees the request's slots.
        """
        if self._stop_reason is not None:
            raise EngineUnavailableError(self._stop_reason)
        job = SupervisedJob(next(self._numbers) % _JOB_NUMBERS + 1, request, constraint, is_streamed)
        unfinished = len(request.unfinished())
        self._jobs[job.number] = job
        try:
            async with self._holding(job, request) if request.images or request.adapter else nullcontext():
                if unfinished:
                    self.workers.start(job)
                while unfinished:
                    events = await job.mailbox.take()
                    unfinished -= sum(isinstance(event, Finish) for event in events)
                    yield events
        finally:
            del self._jobs[job.number]
            self.workers.abort(job)

    def stats(self) -> dict[str, float]:
        """Gauges and running totals, for metrics."""
        return {**self.workers.totals, **self.status.stats}

    def check_health(self) -> None:
        """Raises if the engine has stopped.

        Pings are answered between steps, so a late reply means a stuck step.
        """
        if self._pinged_at is None:
            self._pinged_at = time.monotonic()
            self._channel.send(messages.Ping())
        elif time.monotonic() - self._pinged_at > self._step_timeout_s:
            self.stop(f"The engine has spent over {self._step_timeout_s:g} s on one step.")
        if self._stop_reason is not None:
            raise EngineStoppedError(self._stop_reason)

    def stop(self, reason: str) -> None:
        """Kills the processes, and fails every current and later request."""
        if self._stop_reason is not None:
            return
        self._stop_reason = reason
        if not self._ready.done():
            self._ready.set_exception(EngineStoppedError(reason))
        for job in self._jobs.values():
            job.fail(EngineStoppedError(reason))
        self.process.kill()
        self.workers.close()
        for each in (self._channel, self._handles, self._lifeline):
            each.close()
        self._loop.run_in_executor(None, self.process.wait)

    def close(self) -> None:
        self.stop("The engine was closed.")

    @asynccontextmanager
    async def _holding(self, job: SupervisedJob, request: GenerationRequest) -> AsyncIterator[None]:
        """Has the engine keep the job's images and adapter, whichever worker the job is on."""
        self._channel.send(messages.LoadInputs(job.number, request))
        try:
            await job.mailbox.take()
            if self._stop_reason is not None:
                raise EngineStoppedError(self._stop_reason)
            yield
        finally:
            self.workers.abort(job)
            self._channel.send(messages.ReleaseInputs(job.number))

    def _connect(self, socket: int, masks: int) -> None:
        with suppress(ConnectionError):  # the engine has died, which its channel will show
            for descriptor in (socket, masks):
                send_handle(self._handles, descriptor, self.process.pid)
        self._channel.send(messages.Connect())

    def _poll(self) -> None:
        if self._stop_reason is None:
            self._loop.call_later(_POLL_INTERVAL_S, self._poll)
            self.workers.poll()

    def _receive(self, message: object) -> None:
        match message:
            case messages.Status():
                self.status, self._pinged_at = message, None
            case messages.InputsLoaded(number) if job := self._jobs.get(number):
                job.mailbox.put([], None)
            case messages.Failed(number, error) if job := self._jobs.get(number):
                self.workers.abort(job)
                job.fail(error)
            case messages.Meeting():
                self._gather(message)
            case messages.Ready():
                self._ready.set_result(message)
            case messages.Died(error):
                if not self._ready.done():
                    self._ready.set_exception(error)
                self.stop(f"The engine died: {error}")
