"""The layout's input: words with their positions."""

import re
from typing import NamedTuple

Box = tuple[float, float, float, float]

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]+")
"""Letters of Hebrew, Arabic and other right-to-left scripts."""

MAX_SHIFT_IN_WORD = 0.25
"""The baseline's shift, in text heights. A footnote mark is raised more, and so does not join a figure."""


class Word(NamedTuple):
    """A word, with its edges in any unit, in a frame where its text runs right and y grows down."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    box: Box
    """The box on the upright page, as the caller gets it."""
    is_spaced: bool = True
    """Whether a space is known to follow. If not, a word that touches this one continues it."""


Cell = list[Word]
Row = list[Cell]
"""One line of the page's text. Prose has one cell, and the gap between paragraphs has none."""


class Sheet(NamedTuple):
    """The words that run one way, and the straight lines that are drawn among them."""

    words: list[Word]
    rules: list[Box]
