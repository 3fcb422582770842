"""The words that a PDF's page draws as text, in no particular order."""

import ctypes
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pypdfium2
from pypdfium2 import raw

from deployments.documents.layout.words import MOST_SHIFT_IN_WORD, Word
from deployments.documents.view import View, turned

# PDFium's mark for a hyphen at the end of a line, and the soft hyphen, which a PDF draws only there.
_HYPHENS = (0x2, 0xAD, 0xFFFE)
_SPACES = [code for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F] + [0x200B]
_NO_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff]")
_DOT_LEADER = re.compile(r"\.(?: ?\.){4,}")
# In heights of the text.
_WIDEST_LETTER_SPACING = 0.5
_WIDEST_KERNING = 0.15
# In degrees. The text that OCR put behind a scan is as askew as the scan.
_MOST_SKEW = 10


@dataclass
class TextLayer:
    direction: int
    """Of most of its words."""
    unmapped: int = 0
    """How many of its characters are glyphs whose font does not say what they mean."""
    words: defaultdict[int, list[Word]] = field(default_factory=lambda: defaultdict(list))

    def add_fields(self, words: list[Word]) -> None:
        self.words[self.direction] += words

    def by_direction(self) -> list[tuple[int, list[Word]]]:
        return sorted(self.words.items(), key=lambda item: item[0] != self.direction)


def text_layer_of(page: pypdfium2.PdfPage, view: View) -> TextLayer:
    layer = TextLayer(view.upright_direction)
    text_page = page.get_textpage()  # it closes with the page
    handle, count = text_page.raw, text_page.count_chars()
    codes = np.array([raw.FPDFText_GetUnicode(handle, index) for index in range(count)], np.uint32)
    codes[np.isin(codes, _HYPHENS)] = ord("-")
    characters = "".join(map(chr, np.minimum(codes, 0x10FFFF).tolist()))
    is_ink = ~np.isin(codes, _SPACES)
    for leader in _DOT_LEADER.finditer(characters):
        is_ink[leader.start() : leader.end()] = False
    indices = np.flatnonzero(is_ink)
    boxes = _character_boxes(handle, indices.tolist())
    shares = view.all_shares(boxes)
    is_on_page = (shares[:, :2] < 1).all(1) & (shares[:, 2:] > 0).all(1)
    indices, boxes = indices[is_on_page], boxes[is_on_page]
    if not len(indices):
        return layer

    stretches = _stretch_starts(indices, boxes)
    directions = np.array([_direction(handle, first) for first in indices[stretches].tolist()])
    directions = directions.repeat(np.diff(stretches, append=len(indices)))
    level = np.empty_like(boxes)
    for direction in np.unique(directions):
        level[directions == direction] = turned(boxes[directions == direction], direction)
    starts = _word_starts(stretches, level, directions % 90 == 0)
    boxes, level, directions = _unions(boxes, starts), _unions(level, starts), directions[starts]
    firsts, lasts = indices[starts].tolist(), np.maximum.reduceat(indices, starts).tolist()

    places = zip(directions.tolist(), level.tolist(), view.all_shares(boxes).tolist(), strict=True)
    for first, last, (direction, (left, top, right, bottom), box) in zip(firsts, lasts, places, strict=True):
        text = characters[first : last + 1]
        if not text.isascii():  # a character beyond the basic plane comes in two halves
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text, unmapped = _NO_CHARACTER.subn("\ufffd", text)
        layer.unmapped += len(text) if raw.FPDFText_HasUnicodeMapError(handle, first) else unmapped
        is_spaced = characters[last + 1 : last + 2] == " " and not raw.FPDFText_IsGenerated(handle, last + 1)
        layer.words[direction].append(Word(text, left, top, right, bottom, tuple(box), is_spaced))
    level_directions = [direction for direction in layer.words if direction % 90 == 0]
    layer.direction = max(level_directions, key=lambda each: len(layer.words[each]), default=layer.direction)
    return layer


def _character_boxes(handle: object, indices: list[int]) -> np.ndarray:
    """Left, bottom, right and top. Each is as high as its font, whatever its glyph."""
    rectangles = (raw.FS_RECTF * len(indices))()
    for index, rectangle in zip(indices, rectangles, strict=True):
        raw.FPDFText_GetLooseCharBox(handle, index, rectangle)
    corners = np.nan_to_num(np.frombuffer(rectangles, np.float32)).astype(float).reshape(-1, 2, 2)
    return np.hstack([corners.min(1), corners.max(1)])


def _stretch_starts(indices: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """After a space, and wherever the pen jumps without one. The characters of a stretch run one way."""
    gaps = np.maximum(boxes[1:, :2] - boxes[:-1, 2:], boxes[:-1, :2] - boxes[1:, 2:]).max(1)
    sizes = (boxes[:, 2:] - boxes[:, :2]).max(1)
    is_apart = (np.diff(indices) > 1) | (gaps > _WIDEST_LETTER_SPACING * sizes[1:])
    return np.flatnonzero(np.concatenate([[True], is_apart]))


def _word_starts(stretches: np.ndarray, level: np.ndarray, is_square: np.ndarray) -> np.ndarray:
    """PDFium may put no space before the next cell, the figure in the row below, or a footnote's mark."""
    left, top, right, bottom = level.T
    heights = np.maximum(bottom - top, np.roll(bottom - top, 1))
    gaps = np.maximum(left - np.roll(right, 1), np.roll(left, 1) - right)
    gaps[stretches] = np.inf
    spacing = np.minimum.reduceat(gaps, stretches).clip(0, 1e9).repeat(np.diff(stretches, append=len(gaps)))
    is_shifted = np.abs(bottom - np.roll(bottom, 1)) > MOST_SHIFT_IN_WORD * heights
    is_apart = gaps > spacing + _WIDEST_KERNING * heights
    return np.flatnonzero(np.isinf(gaps) | ((is_apart | is_shifted) & is_square))


def _unions(boxes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])


def _direction(handle: object, index: int) -> int:
    """By the baseline. PDFium's own angle takes slanted letters for turned ones."""
    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(handle, index, ctypes.byref(matrix))
    is_flipped: bool = raw.FPDFText_GetFontSize(handle, index) < 0
    angle = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * is_flipped
    square = round(angle / 90) * 90
    return (square if abs(angle - square) <= _MOST_SKEW else round(angle)) % 360
