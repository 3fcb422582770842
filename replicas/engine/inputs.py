"""A job's model inputs other than tokens: encoded images, and an adapter's weights."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from grammar_cache.single_flight import SingleFlightCache
from replicas.adapters.lora import Lora
from replicas.engine.adapter_cache import AdapterCache
from replicas.engine.encoder_queue import EncodeTask
from replicas.engine.threads import in_own_thread
from replicas.errors import InputError
from replicas.images.files import numbered
from replicas.model.runner import ModelRunner
from replicas.model.vision import VisionTower
from replicas.request import GenerationRequest, ImageFile
from replicas.scheduling.images import EncodedImage, PlacedImage, placed
from replicas.settings import EngineSettings

_IMAGE_CACHE_BYTES = 1 << 30
_HELD_IMAGE_BYTES = 4 << 30
"""The cap on images held by running requests. Each keeps its own until it ends, in case of preemption."""
_IMAGES_AT_ONCE = 2
"""One image is preprocessed while the tower encodes another. Each takes tens of megabytes."""
_NO_ADAPTER = bytes(32)  # as long as a digest, so that no cache salt can imitate an adapter


class ByteSemaphore:
    """A first-come, first-served semaphore that counts bytes of memory."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._taken = 0
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """Waits until `size` bytes are free. A holder that is larger than the whole budget runs alone."""
        async with self._turn:
            while self._taken and self._taken + size > self._max_bytes:
                self._released.clear()
                await self._released.wait()
            self._taken += size
        try:
            yield
        finally:
            self._taken -= size
            self._released.set()


class Inputs(NamedTuple):
    images: tuple[PlacedImage, ...] = ()
    adapter: Lora | None = None

    @property
    def salt(self) -> bytes:
        """Goes into the prefix-cache key, since the KV cache depends on the adapter."""
        return self.adapter.digest if self.adapter else _NO_ADAPTER


NO_INPUTS = Inputs()


class InputLoader:
    def __init__(
        self, runner: ModelRunner, settings: EngineSettings, encode: Callable[[EncodeTask], None]
    ) -> None:
        """`encode` queues an image for the vision tower."""
        self.adapters = AdapterCache(runner.adapted, settings.adapter_bytes)
        self.images = SingleFlightCache[EncodedImage](_IMAGE_CACHE_BYTES, lambda each: each.features.nbytes)
        self._tower, self._queue_encoding = runner.vision, encode
        self._max_step_tokens = settings.max_step_tokens
        self._held_images = ByteSemaphore(_HELD_IMAGE_BYTES)
        self._preparing = asyncio.Semaphore(_IMAGES_AT_ONCE)

    @asynccontextmanager
    async def holding(self, request: GenerationRequest) -> AsyncIterator[Inputs]:
        async with (
            self._placed(request) if request.images else nullcontext(()) as images,
            self.adapters.using(request.adapter) if request.adapter else nullcontext() as adapter,
        ):
            yield Inputs(images, adapter)

    @asynccontextmanager
    async def _placed(self, request: GenerationRequest) -> AsyncIterator[tuple[PlacedImage, ...]]:
        if (tower := self._tower) is None:
            raise InputError("The model's replica takes no images.", "invalid_image")
        async with self._held_images.holding(request.prompt_ids.count(tower.placeholder) * tower.token_bytes):
            encoded: list[EncodedImage] = []
            try:
                for file in request.images:  # one at a time, so that a request with many takes turns
                    key = f"{file.digest.hex()} {request.cache_salt.hex()}"
                    encoded.append(await self.images.get(key, partial(self._encode, tower, file)))
            except InputError as error:
                raise numbered(error, len(encoded) + 1) from None
            images = placed(encoded, request.prompt_ids, tower.placeholder)
            longest = max((len(block) for each in images for block in each.blocks), default=0)
            if longest > self._max_step_tokens:
                raise InputError(
                    f"The model takes an image's {longest} tokens in one step, "
                    "so `max_step_tokens` is too low.",
                    "invalid_image",
                )
            yield images

    async def _encode(self, tower: VisionTower, file: ImageFile) -> EncodedImage:
        async with self._preparing:
            encoding = EncodeTask(file.digest, await in_own_thread(tower.prepare, file), Future())
            self._queue_encoding(encoding)
            return await asyncio.wrap_future(encoding.result)
