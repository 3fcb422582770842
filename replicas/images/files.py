"""Decodes image files as phones and scanners save them. A huge image is refused by its header."""

import hashlib
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from replicas.errors import InputError
from replicas.images.backdrop import opaque
from replicas.images.depth import in_eight_bits
from replicas.request import ImageFile

MAX_BYTES = 20 * 2**20
MAX_PIXELS = 64 * 2**20
MAX_ASPECT_RATIO = 100

# Pillow reads dozens more, some by running other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")
_TURNED_SIDEWAYS = (5, 6, 7, 8)
_PNG_ORIENTATION_CHUNKS = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our own limit is lower


def refusal(problem: str) -> InputError:
    return InputError(f"The image {problem}.", "invalid_image")


def numbered(error: InputError, number: int) -> InputError:
    return InputError(error.message.replace("The image", f"Image {number}", 1), error.code)


def inspected(content: bytes, shown_pixels: int) -> ImageFile:
    """Validates an image by its header. An image over `shown_pixels` will be shrunk when decoded."""
    if len(content) > MAX_BYTES:
        raise refusal(f"has more than {MAX_BYTES:,} bytes")
    with opened_image(content) as image:
        width, height = image.size
        check_size(width, height)
        # An MPO is a phone's photo, whose second frame is only a depth or gain map.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise refusal("has several frames or pages. Send each as an image of its own")
        # Pillow has already applied a TIFF's orientation to its size.
        if image.format != "TIFF" and _orientation(image, content) in _TURNED_SIDEWAYS:
            width, height = height, width
    scale = min(math.sqrt(shown_pixels / (width * height)), 1)
    size = max(int(width * scale), 1), max(int(height * scale), 1)
    return ImageFile(content, size, hashlib.sha256(repr(size).encode() + content).digest())


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise refusal(f"is {width} by {height}, which is more than {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise refusal(f"is over {MAX_ASPECT_RATIO} times as long as it is wide")


def decoded(file: ImageFile) -> Image.Image:
    with opened_image(file.content) as opened:
        return upright(opened, file.content).resize(file.size, Image.Resampling.LANCZOS, reducing_gap=3)


def upright(opened: Image.Image, content: bytes) -> Image.Image:
    """The current frame of `opened`, whose file is `content`: upright, opaque, and in RGB."""
    image = in_eight_bits(opened, reopen=lambda: opened_image(content, opened.tell()))
    opened.load()  # this rotates a TIFF, and removes its orientation tag
    if orientation := _orientation(opened, content):
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image = ImageOps.exif_transpose(image)
    return opaque(image) if image.has_transparency_data else image.convert("RGB")


def _orientation(image: Image.Image, content: bytes) -> int | None:
    """The EXIF orientation. Avoids a PNG's `getexif` where it can, since that decodes the pixels."""
    has_none_behind = image.format == "PNG" and not any(name in content for name in _PNG_ORIENTATION_CHUNKS)
    return (Image.Image.getexif(image) if has_none_behind else image.getexif()).get(ExifTags.Base.Orientation)


@contextmanager
def opened_image(content: bytes, frame: int = 0) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            image.seek(frame)
            yield image
    except Image.DecompressionBombError:
        raise refusal(f"has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if content.startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise refusal(
                "is a TIFF that is damaged, or whose samples cannot be read, such as 64-bit floats or floats "
                "in colour. Save it with 8 or 16 bits"
            ) from None
        raise refusal(
            f"is none of {', '.join(_FORMATS)}. Save a HEIC photo or a PDF's page as JPEG"
        ) from None
    except InputError:
        raise
    except Exception as error:  # a damaged file can break a decoder in any way
        raise refusal(f"is damaged ({error!s:.100})") from None
