"""Steps the engine's core on a thread of its own, and serves it to asyncio callers."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from queue import SimpleQueue

from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.pool.cache import SingleFlightCache
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.adapters.cache import AdapterCache
from replicas.engine.budget import ByteBudget
from replicas.engine.core import EngineCore
from replicas.engine.encodings import Encoding, Encodings
from replicas.engine.job import Job
from replicas.engine.jobs import Progress
from replicas.engine.mailbox import Mailbox
from replicas.engine.threads import in_own_thread
from replicas.errors import EngineStoppedError, EngineUnavailableError, InputError
from replicas.events import Event, Finish
from replicas.images.files import numbered
from replicas.images.tower import VisionTower
from replicas.parallel.ranks import JoinedRanks
from replicas.request import GenerationRequest, ImageFile
from replicas.scheduling.images import EncodedImage, PlacedImage, placed
from replicas.settings import EngineSettings

logger = logging.getLogger(__name__)

_IMAGE_CACHE_BYTES = 1 << 30
_HELD_IMAGE_BYTES = 4 << 30
"""A request keeps its encoded images to its end, since it may be preempted."""
_IMAGES_AT_ONCE = 2
"""One is prepared while the tower has the other. A prepared image is tens of megabytes."""


class _Closed(Exception):
    """The engine's thread has been told to stop."""


class Engine:
    def __init__(
        self, settings: EngineSettings, vocabulary: Vocabulary, ranks: JoinedRanks | None = None
    ) -> None:
        # Only the engine's thread touches the core. Others send it commands, or None to stop.
        self._commands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._mailboxes: dict[Job, Mailbox] = {}
        self._stop_reason: str | None = None
        self._step_timeout_s = settings.step_timeout_s
        self._step_began: float | None = None
        self._encodings = Encodings(self._step_if_needed)
        self._awaited_images: set[Future[EncodedImage]] = set()
        self._images = SingleFlightCache[EncodedImage](_IMAGE_CACHE_BYTES, lambda each: each.features.nbytes)
        self._held_images = ByteBudget(_HELD_IMAGE_BYTES)
        self._preparing = asyncio.Semaphore(_IMAGES_AT_ONCE)
        loaded: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(settings, vocabulary, ranks, loaded), daemon=True
        )
        self._thread.start()
        loaded.result()
        self.weights = self._core.runner.weights
        self.adapters = AdapterCache(self._core.runner.adapted, settings.adapter_bytes)

    async def generate(
        self,
        request: GenerationRequest,
        constraint: LoadedConstraint | None,
        rest_s: Callable[[], float | None] = lambda: 0,
    ) -> AsyncGenerator[list[Event], None]:
        """Yields all the events since the caller last looked. Closing or cancelling it frees its slots.

        Between two batches it rests for `rest_s`, or with None for ever, unless a choice ends or fails first.
        """
        async with (
            self._placed(request) if request.images else nullcontext(()) as images,
            self.adapters.using(request.adapter) if request.adapter else nullcontext() as adapter,
        ):
            job = Job(request, constraint, images, adapter)
            if job.awaits_text:
                job = await asyncio.to_thread(job.with_quotes_bound)
            mailbox = self._mailboxes[job] = Mailbox()
            unfinished = len(request.unfinished())
            try:
                self._submit(partial(self._core.add, job))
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
        return self._core.stats() | {"encoded_images": self._images.misses}

    def check_health(self) -> None:
        """A stuck thread cannot be stopped, but its requests are failed here, so that they can move on."""
        began = self._step_began
        if began is not None and time.monotonic() - began > self._step_timeout_s:
            self.stop(f"The engine has spent over {self._step_timeout_s:g} s on one step.")
        if self._stop_reason is not None:
            raise EngineStoppedError(self._stop_reason)

    def stop(self, reason: str) -> None:
        """Fails every request, and all later ones."""
        self._stop_reason, self._step_began = reason, None
        self._deliver(Progress(failures={job: EngineStoppedError(reason) for job in list(self._mailboxes)}))
        for image in list(self._awaited_images):
            with suppress(InvalidStateError):
                image.set_exception(EngineStoppedError(reason))

    def close(self) -> None:
        """Stops once the current forward pass is over. Requests in flight raise `EngineStoppedError`."""
        self._commands.put(None)
        if self._stop_reason is None:
            self._thread.join(self._step_timeout_s)

    def _run(
        self,
        settings: EngineSettings,
        vocabulary: Vocabulary,
        ranks: JoinedRanks | None,
        loaded: Future[None],
    ) -> None:
        try:
            # Loading on another thread would leave a second OpenMP team behind, which slows every step.
            self._core = EngineCore(settings, vocabulary, ranks=ranks)
        except BaseException as error:
            loaded.set_exception(error)
        else:
            loaded.set_result(None)
            self._serve()

    @asynccontextmanager
    async def _placed(self, request: GenerationRequest) -> AsyncIterator[tuple[PlacedImage, ...]]:
        if (tower := self._core.runner.vision) is None:
            raise InputError("The model's replica takes no images.", "invalid_image")
        async with self._held_images.holding(request.prompt_ids.count(tower.placeholder) * tower.token_bytes):
            encoded: list[EncodedImage] = []
            try:
                for file in request.images:  # one at a time, so that a request with many takes turns
                    encoded.append(
                        await self._images.get(file.digest.hex(), partial(self._encode, tower, file))
                    )
            except InputError as error:
                raise numbered(error, len(encoded) + 1) from None
            yield placed(encoded, request.prompt_ids, tower.placeholder)

    async def _encode(self, tower: VisionTower, file: ImageFile) -> EncodedImage:
        async with self._preparing:
            encoding = Encoding(file.digest, await in_own_thread(tower.prepare, file), Future())
            self._awaited_images.add(encoding.result)
            try:
                self._submit(partial(self._encodings.waiting.append, encoding))
                return await asyncio.wrap_future(encoding.result)
            finally:
                self._awaited_images.remove(encoding.result)

    def _submit(self, command: Callable[[], None]) -> None:
        """Its caller is known by now, so an engine that stops any later will find it and fail it."""
        if self._stop_reason is not None:
            raise EngineUnavailableError(self._stop_reason)
        self._commands.put(command)

    def _serve(self) -> None:
        try:
            while True:
                if not (self._core.has_work or self._encodings.waiting):
                    self._step_began = None
                    self._obey(self._commands.get())
                self._step_if_needed()
                if self._encodings.waiting and (tower := self._core.runner.vision):
                    self._encodings.run_next(tower)
        except _Closed:
            self.stop("The engine was closed.")
        except BaseException as error:
            logger.exception("The engine died")
            self.stop(f"The engine died: {error!r}")

    def _step_if_needed(self) -> bool:
        self._step_began = time.monotonic()
        self._obey_commands()
        if not self._core.has_work:
            return False
        self._core.launch()
        self._obey_commands()  # new requests are set up while a GPU computes
        self._deliver(self._core.collect())
        return True

    def _obey_commands(self) -> None:
        while not self._commands.empty():
            self._obey(self._commands.get())

    def _obey(self, command: Callable[[], None] | None) -> None:
        if command is None:
            raise _Closed
        command()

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
