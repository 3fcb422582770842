"""The characters that a PDF's page draws, with their places, and where each word starts."""

import ctypes
import math
import re

import numpy as np
import pypdfium2
from pypdfium2 import raw

from deployments.documents.layout.words import MAX_SHIFT_IN_WORD
from deployments.documents.view import View, turned

# PDFium's marks for a hyphen at the end of a line, and the soft hyphen, which a PDF draws only there.
_HYPHENS = (0x2, 0xFFFE, 0xAD)
_SPACES = [code for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F] + [0x200B]
_DOT_LEADER = re.compile(r"\.(?: ?\.){4,}")
# Measured in text heights.
_WIDEST_LETTER_SPACING = 0.5
_WIDEST_KERNING = 0.15
# Measured in heights of a capital letter.
_ASCENT, _DESCENT = 1.25, 0.3
# In degrees. The hidden OCR text behind a scan is as skewed as the scan.
_MAX_SKEW = 10


class Characters:
    """A page's characters. The arrays have a row for each one that leaves ink on the visible page."""

    def __init__(self, text_page: pypdfium2.PdfTextPage, view: View) -> None:
        self._handle = handle = text_page.raw
        count = text_page.count_chars()
        codes = np.array([raw.FPDFText_GetUnicode(handle, index) for index in range(count)], np.uint32)
        codes[np.isin(codes, _HYPHENS)] = ord("-")
        self.text = "".join(map(chr, np.minimum(codes, 0x10FFFF).tolist()))
        is_ink = ~np.isin(codes, _SPACES)
        for leader in _DOT_LEADER.finditer(self.text):
            is_ink[leader.start() : leader.end()] = False
        indices = np.flatnonzero(is_ink)
        boxes = self._boxes(indices.tolist())
        shares = view.all_shares(boxes)
        is_on_page = (shares[:, :2] < 1).all(1) & (shares[:, 2:] > 0).all(1)
        self.indices: np.ndarray = indices[is_on_page]
        """Each row's index into `text`."""
        self.boxes: np.ndarray = boxes[is_on_page]
        """Left, bottom, right and top, in the page's own coordinates."""

    def levelled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each character's direction, its box in that direction's frame, and the rows where words start."""
        stretches = self._stretch_starts()
        lengths = np.diff(stretches, append=len(self.indices))
        directions = np.repeat(list(map(self._direction, self.indices[stretches].tolist())), lengths)
        is_tight = np.repeat(list(map(self._is_tight, stretches.tolist())), lengths)
        level, baselines, origins = np.empty_like(self.boxes), np.empty(len(self.boxes)), self._origins()
        for direction in np.unique(directions):
            chosen = directions == direction
            level[chosen] = turned(self.boxes[chosen], direction)
            baselines[chosen] = turned(np.tile(origins[chosen], 2), direction)[:, 1]
        left, top, right, bottom = level.T
        if is_tight.any():
            ascents = baselines - top
            capitals = np.maximum.reduceat(ascents, stretches).repeat(lengths)
            capitals = np.maximum(capitals, np.percentile(ascents[is_tight], 75))
            top[is_tight] = (baselines - _ASCENT * capitals)[is_tight]
            bottom[is_tight] = (baselines + _DESCENT * capitals)[is_tight]

        # PDFium may put no space before the next cell, the figure in the row below, or a footnote's mark.
        heights = np.maximum(bottom - top, np.roll(bottom - top, 1))
        gaps = np.maximum(left - np.roll(right, 1), np.roll(left, 1) - right)
        gaps[stretches] = np.inf
        spacing = np.minimum.reduceat(gaps, stretches).clip(0).repeat(lengths)
        is_apart = (gaps > spacing + _WIDEST_KERNING * heights) & ~is_tight & (directions % 90 == 0)
        is_shifted = np.abs(baselines - np.roll(baselines, 1)) > MAX_SHIFT_IN_WORD * heights
        return directions, level, np.flatnonzero(np.isinf(gaps) | is_apart | is_shifted)

    def _stretch_starts(self) -> np.ndarray:
        """The rows where a stretch starts: after a space, or a jump without one.

        A stretch has one direction.
        """
        boxes = self.boxes
        gaps = np.maximum(boxes[1:, :2] - boxes[:-1, 2:], boxes[:-1, :2] - boxes[1:, 2:]).max(1)
        sizes = (boxes[:, 2:] - boxes[:, :2]).max(1)
        is_jump = gaps > _WIDEST_LETTER_SPACING * np.maximum(sizes[1:], sizes[:-1])
        return np.flatnonzero(np.concatenate([[True], (np.diff(self.indices) > 1) | is_jump]))

    def _boxes(self, indices: list[int]) -> np.ndarray:
        rectangles = (raw.FS_RECTF * len(indices))()
        for index, rectangle in zip(indices, rectangles, strict=True):
            raw.FPDFText_GetLooseCharBox(self._handle, index, rectangle)
        corners = np.nan_to_num(np.frombuffer(rectangles, np.float32)).astype(float).reshape(-1, 2, 2)
        return np.hstack([corners.min(1), corners.max(1)])

    def _origins(self) -> np.ndarray:
        x, y, points = ctypes.c_double(), ctypes.c_double(), []
        for index in self.indices.tolist():
            raw.FPDFText_GetCharOrigin(self._handle, index, x, y)
            points.append((x.value, y.value))
        return np.array(points)

    def _is_tight(self, row: int) -> bool:
        """Whether the box hugs the glyph, as in a Type 3 font, which has no height.

        Other boxes are font-high.
        """
        left, right, bottom, top = (ctypes.c_double() for _ in range(4))
        raw.FPDFText_GetCharBox(self._handle, int(self.indices[row]), left, right, bottom, top)
        glyph = left.value, bottom.value, right.value, top.value
        return math.dist(glyph, self.boxes[row].tolist()) < 1e-3

    def _direction(self, index: int) -> int:
        """The direction of the baseline. PDFium's own angle mistakes slanted letters for rotated ones."""
        raw.FPDFText_GetMatrix(self._handle, index, matrix := raw.FS_MATRIX())
        is_flipped: bool = raw.FPDFText_GetFontSize(self._handle, index) < 0
        angle = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * is_flipped
        square = round(angle / 90) * 90
        return (square if abs(angle - square) <= _MAX_SKEW else round(angle)) % 360
