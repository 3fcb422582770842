"""Text reaches the model as legible as its author saw it, whatever the depth or the transparency."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont, PngImagePlugin

from replicas.errors import InputError
from replicas.images.files import decoded, inspected
from tests.replicas.images.models import saved

SIZE = (160, 48)


def written(text, at=(8, 8), smooth=False):
    mask = Image.new("L", SIZE)
    ImageDraw.Draw(mask).text(at, text, 255, ImageFont.load_default(24))
    return np.asarray(mask) if smooth else np.asarray(mask) > 127


INK = written("Total 12.50")
PAGE = np.where(INK, 0.1, 0.95)


def seen(content):
    return np.asarray(decoded(inspected(content, 10**6)).convert("L"), int)


def on_nothing(*inks):
    """Each ink is a mask and a colour. Nothing has the first one's colour, as editors leave it."""
    pixels = np.full((*INK.shape, 4), (*inks[0][1], 0), np.uint8)
    for mask, colour in inks:
        pixels[mask] = (*colour, 255)
    return Image.fromarray(pixels)


def indexed(level, kind):
    image = Image.fromarray(INK.astype(np.uint8)).convert("P")
    image.putpalette([level] * 6)
    return saved(image, kind, transparency=0, optimize=False)


def deep_png(levels, key=()):
    """Pillow writes 16 bits only in grey."""
    height, width, bands = levels.shape
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands]),
        b"tRNS": np.array(key, ">u2").tobytes(),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)),
    }
    parts = [(name, data) for name, data in chunks.items() if data] + [(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4) for name, data in parts
    )


def deep_tiff(levels, photometric=1, deflated=False, orientation=1):
    height, width, bands = np.atleast_3d(levels).shape
    data = zlib.compress(levels.tobytes()) if deflated else levels.tobytes()
    tags = {256: width, 257: height, 258: levels.itemsize * 8, 259: 8 if deflated else 1, 262: photometric}
    tags |= {273: 8, 274: orientation, 277: bands, 279: len(data), 339: "uif".index(levels.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


TRANSPARENT = {
    "RGBA": lambda level: saved(on_nothing((INK, [level] * 3))),
    "LA": lambda level: saved(on_nothing((INK, [level] * 3)).convert("LA")),
    "faint": lambda level: saved(
        Image.fromarray(np.dstack([np.full(INK.shape, level), INK * 20]).astype("u1"))
    ),
    "WebP": lambda level: saved(on_nothing((INK, [level] * 3)), "WEBP", lossless=True),
    "TIFF": lambda level: saved(on_nothing((INK, [level] * 3)), "TIFF"),
    "palette": lambda level: indexed(level, "PNG"),
    "GIF": lambda level: indexed(level, "GIF"),
    "grey key": lambda level: saved(Image.fromarray(np.where(INK, level, 9).astype("u1")), transparency=9),
    "deep grey key": lambda level: deep_png(np.where(INK, level * 257, 9)[..., None], [9]),
    "deep colour key": lambda level: deep_png(np.dstack([np.where(INK, level * 257, 9)] * 3), [9] * 3),
    "12-bit alpha": lambda level: deep_png(np.dstack([np.full(INK.shape, level // 255), INK]) * 4095),
}


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("save", TRANSPARENT.values(), ids=TRANSPARENT)
def test_ink_on_transparency_gets_the_opposite_backdrop(save, level):
    assert (seen(save(level)) == np.where(INK, level, 255 - level)).all()


@pytest.mark.parametrize(("text", "colour"), [("l", (255, 255, 255)), ("Total", (255, 240, 0))])
def test_a_single_stroke_and_a_light_colour_show_too(text, colour):
    ink = written(text)
    assert ((seen(saved(on_nothing((ink, colour)))) > 200) == ink).all()


def test_light_and_dark_ink_both_show():
    light, dark = written("12", (120, 8)), written("Total due")
    levels = seen(saved(on_nothing((light, [255] * 3), (dark, [0] * 3))))
    assert (levels == np.select([light, dark], [255, 0], 128)).all()


def test_a_sheet_that_was_cut_out_and_ink_with_a_light_fringe_stay_on_white():
    sheet = Image.new("1", SIZE)
    ImageDraw.Draw(sheet).rounded_rectangle((3, 3, 156, 44), 9, 1)
    cut_out = on_nothing((np.asarray(sheet), [255] * 3), (INK, [0] * 3))
    assert (seen(saved(cut_out)) == np.where(INK, 0, 255)).all()
    smooth = written("Total 12.50", smooth=True)
    assert (seen(saved(Image.fromarray(255 - smooth), transparency=255)) == 255 - smooth).all()


def test_an_alpha_channel_that_was_left_empty_hides_nothing():
    page = Image.fromarray(np.dstack([PAGE * 255] * 3 + [PAGE * 0]).astype("u1"))
    assert np.abs(seen(saved(page)) - PAGE * 255).max() <= 1
    assert (seen(saved(Image.new("RGBA", SIZE))) == 255).all()


DEEP = {
    "grey PNG": lambda levels: deep_png(levels[..., None]),
    "colour PNG": lambda levels: deep_png(np.dstack([levels] * 3)),
    "PNG with alpha": lambda levels: deep_png(np.dstack([levels] * 3 + [np.full_like(levels, 65535)])),
    "grey TIFF": deep_tiff,
    "colour TIFF": lambda levels: deep_tiff(np.dstack([levels] * 3), 2),
    "deflated TIFF": lambda levels: deep_tiff(np.dstack([levels] * 3), 2, deflated=True),
    "turned TIFF": lambda levels: deep_tiff(np.dstack([np.rot90(levels)] * 3), 2, orientation=6),
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("save", DEEP.values(), ids=DEEP)
def test_a_scan_is_scaled_by_the_bits_that_it_uses(save, bits):
    assert np.abs(seen(save((PAGE * (2**bits - 1)).astype("<u2"))) - PAGE * 255).max() < 2


def with_corner(levels, value):
    levels[0, 0] = value
    return levels


UNUSUAL = {
    "white is zero": deep_tiff(((1 - PAGE) * 4095).astype("<u2"), photometric=0),
    "a stuck pixel": deep_tiff(with_corner((PAGE * 4095).astype("<u2"), 65535)),
    "a narrow band": deep_tiff((30000 + PAGE * 500).astype("<u2")),
    "signed": deep_tiff((PAGE * 2000 - 3000).astype("<i2")),
    "32 bits": deep_tiff((PAGE * 2**32).astype("<u4")),
    "floats": deep_tiff(PAGE.astype("<f4")),
    "small floats": deep_tiff((PAGE / 1000).astype("<f4")),
    "floats around zero": deep_tiff((PAGE * 2 - 1).astype("<f4")),
    **{
        f"floats and {value}": deep_tiff(with_corner((PAGE * 4095).astype("<f4"), value))
        for value in (np.inf, np.nan, -3e38)
    },
    "zeros and ones": saved(Image.fromarray((~INK).astype("u1"))),
}


@pytest.mark.parametrize("content", UNUSUAL.values(), ids=UNUSUAL)
def test_any_range_of_samples_gives_dark_ink_on_light_paper(content):
    levels, ink = seen(content)[1:], INK[1:]
    assert levels[ink].max() < 40 and levels[~ink].min() > 215


def test_sparse_light_on_a_noisy_dark_is_not_taken_for_stuck_pixels():
    levels = with_corner(np.random.default_rng(0).normal(3000, 100, INK.shape).astype("<u2"), 65535)
    assert np.abs(seen(deep_tiff(levels)) - levels / 257).max() < 1


def test_a_tiff_that_cannot_be_unpacked_is_refused_as_a_tiff():
    with pytest.raises(InputError, match="64-bit floats"):
        seen(deep_tiff(PAGE))


def test_a_deep_png_is_turned_by_its_exif_and_any_png_by_text_behind_its_pixels():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    sideways = np.rot90(PAGE)
    deep = saved(Image.fromarray((sideways * 4095).astype("u2")), exif=exif)
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    content = saved(Image.fromarray((sideways * 255).astype("u1")), pnginfo=text)
    start, stop = content.index(b"iTXt") - 4, content.index(b"IDAT") - 4
    behind = content[:start] + content[stop:-12] + content[start:stop] + content[-12:]
    assert all(np.abs(seen(each) - PAGE * 255).max() < 2 for each in (deep, behind))
