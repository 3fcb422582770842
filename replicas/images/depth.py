"""Converts samples of any bit depth to 8 bits, scaling by the range in use, not the format's range."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from PIL import Image, ImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT, TiffImageFile

Reopen = Callable[[], AbstractContextManager[Image.Image]]

_DEPTHS = (1, 4, 6, 8, 10, 12, 14, 16)
_OUTLIERS_PERCENT = 0.1
_MAX_SAMPLES = 2**20
# As a share of the range from black to white. An image with less contrast looks blank.
_LEAST_CONTRAST = 1 / 16
# Float rasters mark a missing value with the largest number that they can hold.
_MISSING = 1e30

# Pillow's raw modes for 16-bit colour keep the high bytes. This maps each to a mode that keeps the low ones.
_NOT_NATIVE = "B" if sys.byteorder == "little" else "L"
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX", "R", "G", "B", "A")
    for order, other in (("B", "L"), ("L", "B"), ("N", _NOT_NATIVE))
} | {"LA;16B": "RGBA"}


def in_eight_bits(image: Image.Image, reopen: Reopen) -> Image.Image:
    """`image` is not decoded yet, and `reopen` opens its file once more."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if (raw_modes := _raw_modes(image)) and all(each in _LOW_BYTES for each in raw_modes):
        return _deep_colour(image, raw_modes, reopen)
    # Stretch an 8-bit image that is nearly black, such as a mask of zeros and ones.
    if image.mode == "L" and not image.has_transparency_data:
        levels = np.asarray(image)
        if levels.min() < levels.max() < 256 * _LEAST_CONTRAST:
            return Image.fromarray(_scaled(levels, 0, levels.max()))
    return image


def _deep_grey(image: Image.Image) -> Image.Image:
    tags = getattr(image, "tag_v2", {})
    levels = np.asarray(image)
    # Pillow reads unsigned 32-bit samples as signed.
    if image.mode == "I" and tags.get(SAMPLEFORMAT, (1,))[0] == 1:
        levels = levels.view(np.uint32)
    key = image.info.get("transparency")
    shown = np.abs(levels) < _MISSING if image.mode == "F" else None if key is None else levels != key
    grey = _scaled(levels, *_black_and_white(levels if shown is None else levels[shown]))
    # Pillow honours WhiteIsZero only up to 8 bits.
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:
        grey = 255 - grey
    return Image.fromarray(grey if key is None else np.dstack([grey, (levels != key) * np.uint8(255)]))


def _deep_colour(image: Image.Image, raw_modes: list[str], reopen: Reopen) -> Image.Image:
    with reopen() as again:
        low = _unpacked(again, [_LOW_BYTES[each] for each in raw_modes])
    levels = _unpacked(image, raw_modes).astype(np.uint16) << 8
    levels |= low[..., [1, 1, 1, 3]] if raw_modes == ["LA;16B"] else low
    key = image.info.get("transparency")
    colour, alpha = levels[..., :3], None
    if image.mode == "RGBA":
        alpha = _scaled(levels[..., 3], 0, _full_scale(levels[..., 3].max()))
    elif key is not None:
        alpha = (colour != key).any(axis=2) * np.uint8(255)
    black, white = _black_and_white(colour if key is None else colour[alpha != 0])
    if (black, white) == (0, 65535):
        bands = [(colour[..., band] >> 8).astype(np.uint8) for band in range(3)]
    else:
        bands = [_scaled(colour[..., band], black, white) for band in range(3)]
    return Image.fromarray(np.dstack(bands if alpha is None else [*bands, alpha]))


def _black_and_white(levels: np.ndarray) -> tuple[float, float]:
    if not levels.size:
        return 0, 1
    least, most = float(levels.min()), float(levels.max())
    sample = levels.ravel()[:: levels.size // _MAX_SAMPLES | 1]
    low, high = map(float, np.percentile(sample, [_OUTLIERS_PERCENT, 100 - _OUTLIERS_PERCENT]))
    # Ignore outliers, such as a sensor's stuck pixels. If the rest is flat, they are sparse ink and stay.
    if high - low > abs(high) / 2 and high - low < (most - least) / 4:
        least, most = low, high
    white = _full_scale(most) if levels.dtype.kind == "u" and levels.itemsize == 2 else max(most, 1)
    needs_stretching = least < 0 or most - least < white * _LEAST_CONTRAST
    return (least, most) if needs_stretching and least < most else (0, white)


def _full_scale(most: float) -> int:
    """The white level of the smallest depth that holds `most`. A 12-bit scan is stored in 16 bits."""
    return next(1 << depth for depth in _DEPTHS if most < 1 << depth) - 1


def _scaled(levels: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = np.nan_to_num(levels.astype(np.float32), copy=False)
    scaled.clip(black, white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    return scaled.round(out=scaled).astype(np.uint8)


def _raw_modes(image: Image.Image) -> list[str]:
    """Pillow's raw mode for each tile of a PNG or a TIFF."""
    if not isinstance(image, PngImageFile | TiffImageFile):
        return []
    modes = [str(tile.args[0] if isinstance(tile.args, tuple) else tile.args) for tile in image.tile]
    if isinstance(image, TiffImageFile) and 16 in image.tag_v2.get(BITSPERSAMPLE, ()):
        # Where each colour has a plane of its own, Pillow would unpack that as 8-bit samples.
        order = "L" if image.tag_v2.prefix == b"II" else "B"
        return [f"{mode};16{order}" if len(mode) == 1 else mode for mode in modes]
    return modes


def _unpacked(image: Image.Image, raw_modes: list[str]) -> np.ndarray:
    assert isinstance(image, ImageFile.ImageFile)
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile, mode in zip(image.tile, raw_modes, strict=True)
    ]
    return np.asarray(image)
