"""Gets a request's images, and finds the tokens that each will take."""

import asyncio
import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from deployments.dialect.message import Message
from deployments.ingress.image_urls import data_of, fetched, is_data_url
from deployments.model.spec import ModelSpec
from grammar_cache.request_errors import bad_request
from replicas.errors import InputError
from replicas.images.files import MAX_PIXELS, inspected, numbered, refusal
from replicas.images.processor import ImageProcessor
from replicas.request import ImageFile

# Separate from the threads that plan requests, so that a request with no image never waits for one.
_THREADS = ThreadPoolExecutor(max_workers=2, thread_name_prefix="images")


class PromptImage(NamedTuple):
    file: ImageFile
    text: str
    """The text that stands for the image in the prompt."""


class ImageReader:
    def __init__(self, spec: ModelSpec, hosts: Collection[str] = ()) -> None:
        self._config, self._hosts = spec.config, hosts
        self._processor = ImageProcessor(spec.folder()) if spec.takes_images else None
        self.placeholder = self._processor.placeholder if self._processor else ""

    async def read(self, turns: list[Message], param: str) -> list[PromptImage]:
        if not (urls := [url for turn in turns for url in turn.image_urls]):
            return []
        if self._processor is None:
            raise bad_request(
                f"The model {self._config.served_name} takes no images.", param, "invalid_image"
            )
        if len(urls) > (most := self._config.max_images):
            message = f"The request has {len(urls)} images, and the model's `max_images` is {most}."
            raise bad_request(message, param, "invalid_image")
        images: list[PromptImage] = []
        try:
            for url, may_shrink in urls:
                source = url if is_data_url(url) else await fetched(url, self._hosts)
                inspection = _THREADS.submit(self._inspect, self._processor, source, may_shrink)
                images.append(await asyncio.wrap_future(inspection))
        except InputError as error:
            raise bad_request(numbered(error, len(images) + 1).message, param, error.code) from None
        return images

    def _inspect(self, processor: ImageProcessor, source: str | bytes, may_shrink: bool) -> PromptImage:
        content = data_of(source) if isinstance(source, str) else source
        file = inspected(content, self._config.max_image_pixels if may_shrink else MAX_PIXELS)
        if not may_shrink:
            self._refuse_if_oversized(processor, file.size)
        return PromptImage(file, processor.text_for(file.size))

    def _refuse_if_oversized(self, processor: ImageProcessor, size: tuple[int, int]) -> None:
        width, height = size
        scale = min(math.sqrt(self._config.max_image_pixels / (width * height)), processor.max_scale(size))
        if scale < 1:
            fitting = " by ".join(str(max(int(side * scale), 1)) for side in size)
            raise refusal(
                f'is {width} by {height}, and `oversized_image` is "error". The model takes it at {fitting}'
            )
