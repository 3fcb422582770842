"""A document that has been read. Plain data, since it is pickled from the reader's process."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

CELL_SEPARATOR = " | "
"""Separates the cells of a table's row, which is one line of a page's text."""

WORD = np.dtype([("start", np.int32), ("end", np.int32), ("box", np.float32, 4)])
"""A word's offsets in its page's text, and its left, top, right and bottom as shares of the upright page."""


@dataclass(frozen=True, eq=False)
class Page:
    text: str
    words: np.ndarray = field(default_factory=lambda: np.empty(0, WORD))
    """`WORD` records in the text's order. A plain text file has none."""
    image: bytes | None = None
    """A JPEG of the page for a vision model, if the page has no text layer."""

    def boxes(self, start: int, end: int) -> list[list[float]]:
        """One bounding box for each line of `text[start:end]`."""
        first, stop = self.words["end"].searchsorted(start, "right"), self.words["start"].searchsorted(end)
        lines = groupby(self.words[first:stop], lambda word: self.text.count("\n", start, word["start"]))
        corners = (np.array([word["box"] for word in words], float) for _, words in lines)
        return [np.round([*each[:, :2].min(0), *each[:, 2:].max(0)], 4).tolist() for each in corners]


@dataclass(frozen=True, eq=False)
class Document:
    pages: tuple[Page, ...]
    is_plain_text: bool = False
    """Plain text is one page, whatever its length."""
