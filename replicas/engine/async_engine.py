"""Steps the engine's core on a thread of its own, and serves it to asyncio callers."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.engine.core import EngineCore
from replicas.engine.job import Job
from replicas.engine.jobs import Progress
from replicas.engine.mailbox import Mailbox
from replicas.errors import EngineStoppedError, EngineUnavailableError
from replicas.events import Event, Finish
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, settings: EngineSettings, vocabulary: Vocabulary) -> None:
        # Only the engine's thread touches the core. Others send it commands, or None to stop.
        self._commands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._mailboxes: dict[Job, Mailbox] = {}
        self._stop_reason: str | None = None
        self._step_timeout_s = settings.step_timeout_s
        self._step_began: float | None = None
        loaded: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=(settings, vocabulary, loaded), daemon=True)
        self._thread.start()
        loaded.result()
        self.weights = self._core.weights

    async def generate(
        self,
        request: GenerationRequest,
        constraint: LoadedConstraint | None,
        rest_s: Callable[[], float | None] = lambda: 0,
    ) -> AsyncGenerator[list[Event], None]:
        """Yields all the events since the caller last looked. Closing or cancelling it frees its slots.

        Between two batches it rests for `rest_s`, or with None for ever, unless a choice ends or fails first.
        """
        job = Job(request, constraint)
        if job.awaits_text:
            job = await asyncio.to_thread(job.with_quotes_bound)
        mailbox = self._mailboxes[job] = Mailbox()
        unfinished = len(request.unfinished())
        try:
            # Checked with the mailbox in place: an engine that stops any later will find it and fail it.
            if self._stop_reason is not None:
                raise EngineUnavailableError(self._stop_reason)
            self._commands.put(partial(self._core.add, job))
            while unfinished:
                events = await mailbox.take()
                unfinished -= sum(isinstance(event, Finish) for event in events)
                yield events
                if unfinished and (seconds := rest_s()) != 0:
                    await mailbox.rest(seconds)
        finally:
            del self._mailboxes[job]
            if unfinished:
                self._commands.put(partial(self._core.abort, job))

    def stats(self) -> dict[str, float]:
        return self._core.stats()

    def check_health(self) -> None:
        """A stuck thread cannot be stopped, but its requests are failed here, so that they can move on."""
        began = self._step_began
        if began is not None and time.monotonic() - began > self._step_timeout_s:
            self._stop(f"The engine has spent over {self._step_timeout_s:g} s on one step.")
        if self._stop_reason is not None:
            raise EngineStoppedError(self._stop_reason)

    def close(self) -> None:
        """Stops once the current forward pass is over. Requests in flight raise `EngineStoppedError`."""
        self._commands.put(None)
        if self._stop_reason is None:
            self._thread.join(self._step_timeout_s)

    def _run(self, settings: EngineSettings, vocabulary: Vocabulary, loaded: Future[None]) -> None:
        try:
            # Loading on another thread would leave a second OpenMP team behind, which slows every step.
            self._core = EngineCore(settings, vocabulary)
        except BaseException as error:
            loaded.set_exception(error)
        else:
            loaded.set_result(None)
            self._serve()

    def _serve(self) -> None:
        try:
            while self._obey_commands():
                self._step_began = time.monotonic()
                self._core.launch()
                # New requests are set up while a GPU computes. This never waits, since a step is in flight.
                if not self._obey_commands():
                    break
                self._deliver(self._core.collect())
                self._step_began = None
            self._stop("The engine was closed.")
        except BaseException as error:
            logger.exception("The engine died")
            self._stop(f"The engine died: {error!r}")

    def _stop(self, reason: str) -> None:
        self._stop_reason, self._step_began = reason, None
        self._deliver(Progress(failures={job: EngineStoppedError(reason) for job in list(self._mailboxes)}))

    def _obey_commands(self) -> bool:
        """Runs the queued commands, and waits for more while there is no work. False means stop."""
        while not (self._commands.empty() and self._core.has_work):
            if (command := self._commands.get()) is None:
                return False
            command()
        return True

    def _deliver(self, progress: Progress) -> None:
        """Wakes each event loop once, however many of its requests have news."""
        by_loop: dict[asyncio.AbstractEventLoop, list[Callable[[], None]]] = defaultdict(list)
        for job in {*progress.events, *progress.failures}:
            if mailbox := self._mailboxes.get(job):
                put = partial(mailbox.put, progress.events.get(job, []), progress.failures.get(job))
                by_loop[mailbox.loop].append(put)
        for loop, puts in by_loop.items():
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                loop.call_soon_threadsafe(_call_each, puts)


def _call_each(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()
