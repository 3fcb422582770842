"""A document once it has been read. Plain data, which crosses from the process that read it."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

CELL_SEPARATOR = " | "
"""Between the cells of a table's row, which is one line of a page's text."""

WORD = np.dtype([("start", np.int32), ("end", np.int32), ("box", np.float32, 4)])
"""A word's offsets in its page's text, and its left, top, right and bottom as shares of the upright page."""


@dataclass(frozen=True, eq=False)
class Page:
    text: str
    words: np.ndarray = field(default_factory=lambda: np.empty(0, WORD))
    """In the text's order. Plain text has none."""
    image: bytes | None = None
    """A page that has no text layer, drawn for a vision model."""

    def boxes(self, start: int, end: int) -> list[list[float]]:
        """One for each line of that part of the text."""
        first, stop = self.words["end"].searchsorted(start, "right"), self.words["start"].searchsorted(end)
        lines = groupby(self.words[first:stop], lambda word: self.text.count("\n", start, word["start"]))
        corners = (np.array([word["box"] for word in words], float) for _, words in lines)
        return [np.round([*each[:, :2].min(0), *each[:, 2:].max(0)], 4).tolist() for each in corners]


@dataclass(frozen=True, eq=False)
class Document:
    pages: tuple[Page, ...]
    is_plain_text: bool = False
    """Plain text is one page, whatever its length."""
