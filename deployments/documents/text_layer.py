"""The words that a PDF's page draws as text, in no particular order."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pypdfium2
from pypdfium2 import raw

from deployments.documents.characters import Characters
from deployments.documents.layout.words import RIGHT_TO_LEFT, Word
from deployments.documents.view import View

_NO_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff]")


@dataclass
class TextLayer:
    direction: int
    """The direction of most of the page's words."""
    unmapped: int = 0
    """The number of glyphs that their font does not map to Unicode."""
    words: defaultdict[int, list[Word]] = field(default_factory=lambda: defaultdict(list))

    def add_fields(self, words: list[Word]) -> None:
        self.words[self.direction] += words

    def by_direction(self) -> list[tuple[int, list[Word]]]:
        return sorted(self.words.items(), key=lambda item: item[0] != self.direction)


def text_layer_of(page: pypdfium2.PdfPage, view: View) -> TextLayer:
    layer = TextLayer(view.upright_direction)
    text_page = page.get_textpage()  # closed along with the page
    characters, handle = Characters(text_page, view), text_page.raw
    if not len(characters.indices):
        return layer
    directions, level, starts = characters.levelled()
    ends = np.append(starts[1:], len(level)) - 1
    for first, last, direction, runs_right, (left, top, right, bottom), box in zip(
        characters.indices[starts].tolist(),
        characters.indices[ends].tolist(),
        directions[starts].tolist(),
        (level[starts, 0] < level[ends, 0]).tolist(),
        _unions(level, starts).tolist(),
        view.all_shares(_unions(characters.boxes, starts)).tolist(),
        strict=True,
    ):
        text = characters.text[first : last + 1]
        if not text.isascii():  # a character beyond the basic plane comes as a surrogate pair
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if runs_right and RIGHT_TO_LEFT.fullmatch(text):
            text = text[::-1]
        text, unmapped = _NO_CHARACTER.subn("\ufffd", text)
        layer.unmapped += len(text) if raw.FPDFText_HasUnicodeMapError(handle, first) else unmapped
        is_spaced = characters.text.startswith(" ", last + 1) and not raw.FPDFText_IsGenerated(
            handle, last + 1
        )
        layer.words[direction].append(Word(text, left, top, right, bottom, tuple(box), is_spaced))
    level_directions = [direction for direction in layer.words if direction % 90 == 0]
    layer.direction = max(level_directions, key=lambda each: len(layer.words[each]), default=layer.direction)
    return layer


def _unions(boxes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
