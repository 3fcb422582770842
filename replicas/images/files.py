"""Reads image files as phones and scanners save them, and refuses a huge one by its header."""

import hashlib
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from replicas.errors import InputError
from replicas.request import ImageFile

MAX_BYTES = 20 * 2**20
MAX_PIXELS = 64 * 2**20
MAX_ASPECT_RATIO = 100

# Pillow reads dozens more, some by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
_TURNED_SIDEWAYS = (5, 6, 7, 8)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our own limit is lower


def refusal(problem: str) -> InputError:
    return InputError(f"The image {problem}.", "invalid_image")


def numbered(error: InputError, number: int) -> InputError:
    return InputError(error.message.replace("The image", f"Image {number}", 1), error.code)


def inspected(content: bytes, shown_pixels: int) -> ImageFile:
    """From its header. One with more than `shown_pixels` will be shrunk to that."""
    if len(content) > MAX_BYTES:
        raise refusal(f"has more than {MAX_BYTES:,} bytes")
    with _opened(content) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise refusal(f"is {width} by {height}, which is more than {MAX_PIXELS:,} pixels")
        if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise refusal(f"is over {MAX_ASPECT_RATIO} times as long as it is wide")
        # A phone's second frame is a map of depth or gain.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise refusal("has several frames or pages. Send each as an image of its own")
        # Pillow has turned a TIFF's size already.
        if image.format != "TIFF" and _orientation(image, content) in _TURNED_SIDEWAYS:
            width, height = height, width
    scale = min(math.sqrt(shown_pixels / (width * height)), 1)
    size = max(int(width * scale), 1), max(int(height * scale), 1)
    return ImageFile(content, size, hashlib.sha256(repr(size).encode() + content).digest())


def decoded(file: ImageFile) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent."""
    with _opened(file.content) as opened:
        image = ImageOps.exif_transpose(opened) if _orientation(opened, file.content) else opened
        if image.mode.startswith(("I", "F")):  # Pillow would clip them at 255
            levels = np.nan_to_num(np.asarray(image, np.float32))
            white = 65535 if image.mode.startswith("I;16") else max(levels.max(), 1)
            image = Image.fromarray((levels * (255 / white)).clip(0, 255).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB").resize(file.size, Image.Resampling.LANCZOS, reducing_gap=3)


def _orientation(image: Image.Image, content: bytes) -> int | None:
    """To look for EXIF behind a PNG's pixels, Pillow decodes them."""
    has_none_behind = image.format == "PNG" and b"eXIf" not in content
    return (Image.Image.getexif(image) if has_none_behind else image.getexif()).get(ExifTags.Base.Orientation)


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            yield image
    except Image.DecompressionBombError:
        raise refusal(f"has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise refusal(
            f"is none of {', '.join(_FORMATS)}. Save a HEIC photo or a PDF's page as JPEG"
        ) from None
    except InputError:
        raise
    except Exception as error:  # a damaged file can break a decoder in any way
        raise refusal(f"is damaged ({error!s:.100})") from None
