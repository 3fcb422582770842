"""Pictures as phones and scanners save them come out as the plain one."""

import struct
import zlib
from unittest.mock import patch

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from replicas.errors import InputError
from replicas.images.files import MAX_BYTES, decoded, inspected
from tests.replicas.images.models import saved

LEVELS = np.add.outer(np.arange(24) * 3, np.arange(40) * 4).astype(np.uint8)
PLAIN = Image.fromarray(LEVELS).convert("RGB")


def turned(kind, **options):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    return saved(PLAIN.rotate(90, expand=True), kind, exif=exif, **options)


def claiming(width, height):
    """A PNG of a few bytes."""
    content = saved(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    "content",
    [
        *(turned(kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")),
        turned("MPO", save_all=True, append_images=[PLAIN]),
        saved(PLAIN.convert("CMYK"), "JPEG"),
        saved(PLAIN.convert("P", palette=Image.Palette.ADAPTIVE), "GIF"),
        *(saved(Image.fromarray(LEVELS.astype(np.uint16) * 257), kind) for kind in ("PNG", "TIFF")),
        # Black ink on nothing.
        saved(Image.merge("LA", (Image.new("L", PLAIN.size), Image.fromarray(255 - LEVELS)))),
    ],
    ids=range(11),
)
def test_it_comes_out_upright_in_rgb_and_on_white(content):
    image = decoded(inspected(content, 10**6))
    assert (image.mode, image.size) == ("RGB", PLAIN.size)
    assert np.abs(np.asarray(image, int) - np.asarray(PLAIN, int)).mean() < 3


def test_a_large_one_is_shrunk_and_is_then_another_image():
    whole, shrunk = (inspected(saved(PLAIN), pixels) for pixels in (960, 240))
    assert (decoded(shrunk).size, whole.digest != shrunk.digest) == ((20, 12), True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (claiming(9000, 9000), "pixels"),
        (claiming(60000, 60000), "pixels"),
        (claiming(9000, 2), "times as long"),
        (b"%PDF-1.7", "none of"),
        (saved(PLAIN, "EPS"), "none of"),
        (saved(PLAIN, "TIFF", save_all=True, append_images=[PLAIN]), "several"),
        (bytes(MAX_BYTES + 1), "bytes"),
    ],
    ids=range(7),
)
def test_it_is_refused_before_any_pixel_is_decoded(content, cause):
    with patch.object(ImageFile.ImageFile, "load") as load, pytest.raises(InputError, match=cause):
        inspected(content, 10**6)
    load.assert_not_called()


def test_one_that_was_cut_short_is_refused():
    with pytest.raises(InputError, match="damaged"):
        decoded(inspected(saved(PLAIN, "JPEG")[:-60], 10**6))


def test_a_png_is_decoded_early_only_for_exif_behind_its_pixels():
    with patch.object(ImageFile.ImageFile, "load") as load:
        inspected(saved(PLAIN), 10**6)
    load.assert_not_called()
    content = turned("PNG")
    start = content.index(b"eXIf") - 4
    stop = start + 12 + int.from_bytes(content[start : start + 4])
    behind = content[:start] + content[stop:-12] + content[start:stop] + content[-12:]
    assert decoded(inspected(behind, 10**6)).tobytes() == PLAIN.tobytes()
