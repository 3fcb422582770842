"""Pages that are pictures: an image, or each page of a TIFF."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from deployments.documents.errors import DocumentError
from deployments.documents.pages import Page
from replicas.errors import InputError
from replicas.images.files import check_size, decoded, inspected, opened_image, upright

MAX_PIXELS = 2048**2

Scan = Callable[[int], Image.Image]
"""Draws a page, upright and in RGB. One that has a size on paper is drawn at the given dots per inch."""

_JPEG_QUALITY = 85
# In levels of grey, out of 255.
_MIN_CONTRAST = 24
# Fewer pixels than one small digit has, and more than a speck of dust.
_MIN_INKED_PIXELS = 12
_IS_THUMBNAIL = 1


class ScanFile:
    def __init__(self, content: bytes, is_tiff: bool) -> None:
        self._content = content
        self._tiff: Image.Image | None = None
        self._frames = [0]
        if is_tiff:
            # Keep the TIFF open, since a page is found only by walking through all those before it.
            self._open_files = ExitStack()
            with _refusals():
                self._tiff = self._open_files.enter_context(opened_image(content))
                self._frames = [
                    frame.tell()
                    for frame in ImageSequence.Iterator(self._tiff)
                    if not frame.getexif().get(ExifTags.Base.NewSubfileType, 0) & _IS_THUMBNAIL
                ] or [0]

    def __len__(self) -> int:
        return len(self._frames)

    def scan(self, index: int) -> Scan:
        return lambda _: self._picture(index)

    page = scan

    def _picture(self, index: int) -> Image.Image:
        if self._tiff is None:
            with _refusals():
                return decoded(inspected(self._content, MAX_PIXELS))
        with _refusals(f"has a page, number {index + 1}, that "):
            self._tiff.seek(self._frames[index])
            check_size(*self._tiff.size)
            # A fax has half as many dots down the page as across it.
            across, down = map(float, self._tiff.info.get("dpi", (1, 1)))
            stretch = across / down if down and 1 / 4 < across / down < 4 else 1
            picture = upright(self._tiff, self._content)
        width, height = picture.width, picture.height * stretch
        scale = min(math.sqrt(MAX_PIXELS / (width * height)), 1)
        size = math.ceil(width * scale), math.ceil(height * scale)
        return picture.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def is_blank(picture: Image.Image) -> bool:
    counts = np.array(picture.convert("L").histogram())
    is_ink = np.abs(np.arange(256) - counts.argmax()) >= _MIN_CONTRAST
    return bool(counts[is_ink].sum() < _MIN_INKED_PIXELS)


def shown(picture: Image.Image) -> Page:
    picture.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return Page("", image=file.getvalue())


@contextmanager
def _refusals(subject: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DocumentError(subject + error.message.removeprefix("The image ").removesuffix(".")) from None
