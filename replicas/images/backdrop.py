"""Flattens a transparent image onto a background against which its ink is visible."""

from typing import cast

import numpy as np
from PIL import Image, ImageFilter

# In levels of grey, out of 255.
_LEAST_CONTRAST = 64
# In pixels. Dark ink that was smoothed against white has a light fringe this wide.
_FRINGE = 2
_MAX_LOST_OUTLINE = 0.02
_MAX_PIXELS = 2**22


def opaque(image: Image.Image) -> Image.Image:
    """Flattens onto white. Light ink goes on black, or on grey if there is dark ink too."""
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    least, most = cast(tuple[int, int], alpha.getextrema())
    # Some writers leave the alpha channel empty.
    if least == 255 or (most == 0 and image.convert("L").entropy()):
        return image.convert("RGB")
    if 0 < most < 255:  # ink that is faint all over would stay faint on any backdrop
        image.putalpha(alpha.point(lambda level: level * 255 // most))
    small = image.convert("LA").reduce(int((image.width * image.height / _MAX_PIXELS) ** 0.5) or 1)
    level = 255 if not _hides_ink(small, 255) else 0 if not _hides_ink(small, 0) else 128
    return Image.alpha_composite(Image.new("RGBA", image.size, (level, level, level)), image).convert("RGB")


def _hides_ink(picture: Image.Image, backdrop: int) -> bool:
    grey, alpha = (np.asarray(band) for band in picture.split())
    is_ink = alpha > alpha.max() // 4
    stands_out = is_ink & (np.abs(grey.astype(np.int16) - backdrop) >= _LEAST_CONTRAST)
    if not stands_out.any():
        return bool(is_ink.any())
    blurred = Image.fromarray(stands_out * np.uint8(255)).filter(ImageFilter.BoxBlur(_FRINGE))
    is_lost = is_ink & (np.asarray(blurred) == 0)
    across, down = _outline(is_ink, is_lost), _outline(is_ink.T, is_lost.T)
    return across[0] + down[0] > _MAX_LOST_OUTLINE * (across[1] + down[1])


def _outline(is_ink: np.ndarray, is_lost: np.ndarray) -> tuple[int, int]:
    """Counts the horizontal ink edges that the background hides, and all such edges.

    A row's outermost edges never count as hidden: they may be the rim of a sheet of paper, cut out of a
    photo.
    """
    has_ink_before = np.logical_or.accumulate(is_ink, axis=1)
    has_ink_after = np.logical_or.accumulate(is_ink[:, ::-1], axis=1)[:, ::-1]
    is_gap = ~is_ink & has_ink_before & has_ink_after
    lost = (is_lost[:, :-1] & is_gap[:, 1:]).sum() + (is_gap[:, :-1] & is_lost[:, 1:]).sum()
    return int(lost), int((is_ink[:, :-1] != is_ink[:, 1:]).sum())
