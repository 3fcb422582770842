"""Groups words into lines, and a line's words into runs. Distances are measured in text heights."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from operator import attrgetter
from statistics import median

from deployments.documents.layout.words import Box, Cell, Word

OVERLAP = -0.3
PAUSES = (".", ",")
"""Justified text may put all of a line's slack after this punctuation."""

_MAX_OFFSET_IN_LINE = 0.45
_WIDEST_SPACE = 0.6
# In character widths. A space in a monospaced font is 1.
_WIDEST_FIXED_SPACE = 1.3
_WIDE_GAP = 1.5
_WIDEST_PAUSE = 3
_EVEN_WITHIN = 0.02


class Rules:
    def __init__(self, rules: list[Box]) -> None:
        self._level = sorted(
            (top, left, right) for left, top, right, low in rules if right - left > low - top
        )
        self._upright = sorted(
            (left, top, low) for left, top, right, low in rules if right - left <= low - top
        )

    def lie_between(self, upper: "Line", lower: "Line", x: float) -> bool:
        return _crosses(self._level, upper.middle, lower.middle, x)

    def stand_between(self, first: Word, second: Word) -> bool:
        return _crosses(self._upright, first.right, second.left, (first.top + first.bottom) / 2)


def _crosses(rules: list[tuple[float, float, float]], start: float, end: float, at: float) -> bool:
    between = rules[bisect_left(rules, (start,)) : bisect_right(rules, (end,))]
    return any(low <= at <= high for _, low, high in between)


class Line:
    def __init__(self, words: list[Word], rules: Rules) -> None:
        self.words = sorted(words, key=attrgetter("left"))
        self.top, self.bottom = median(word.top for word in words), median(word.bottom for word in words)
        self.middle, self.height = (self.top + self.bottom) / 2, max(self.bottom - self.top, 1e-3)
        self.runs: list[Cell] = [[self.words[0]]]
        """Groups of words with no more than a space between them."""
        self.cells: list[Cell] = [[self.words[0]]]
        """Groups of runs, split by a rule or by a gap that would separate cells even outside a table."""
        reach, is_justified = self.words[0].right, _is_justified(self.words, self.height)
        for last, word in pairwise(self.words):
            gap = 0 if is_justified else word.left - reach
            widest = _WIDEST_PAUSE if last.text.endswith(PAUSES) else _WIDE_GAP
            is_parted = gap > widest * self.height or rules.stand_between(last, word)
            if is_parted:
                self.cells.append([])
            if is_parted or (gap > _WIDEST_SPACE * self.height and gap > _fixed_space(last, word)):
                self.runs.append([])
            self.cells[-1].append(word)
            self.runs[-1].append(word)
            reach = max(reach, word.right)

    def gap_to(self, other: "Line") -> float:
        return max(self.top - other.bottom, other.top - self.bottom) / min(self.height, other.height)

    def overlaps(self, other: "Line") -> bool:
        """Whether the lines overlap vertically, as when a short cell is centred beside one that wraps."""
        return self.gap_to(other) <= OVERLAP


def _is_justified(words: list[Word], height: float) -> bool:
    """Whether the gaps are all equal, however wide, and the words are prose: a row of figures has equal gaps
    too.
    """
    gaps = [second.left - first.right for first, second in pairwise(words)]
    is_even = len(gaps) > 1 and max(gaps) - min(gaps) <= _EVEN_WITHIN * height
    return is_even and 2 * sum(word.text[0].islower() for word in words) > len(words)


def _fixed_space(first: Word, second: Word) -> float:
    width = first.right - first.left + second.right - second.left
    return _WIDEST_FIXED_SPACE * width / (len(first.text) + len(second.text))


def span(words: list[Word]) -> tuple[float, float]:
    return min(word.left for word in words), max(word.right for word in words)


def lines_of(words: list[Word], rules: Rules) -> list[Line]:
    """Groups words into lines, top first. A large title beside several small lines joins at most one."""
    usual_height = median(word.bottom - word.top for word in words) if words else 0
    groups: list[list[Word]] = []
    middle = height = 0.0
    for word in sorted(words, key=lambda word: word.top + word.bottom):
        own_middle, own_height = (word.top + word.bottom) / 2, word.bottom - word.top
        height = max(height, own_height)
        if groups and own_middle - middle <= _MAX_OFFSET_IN_LINE * min(height, usual_height):
            groups[-1].append(word)
            middle += (own_middle - middle) / len(groups[-1])
        else:
            groups.append([word])
            middle, height = own_middle, own_height
    return [Line(group, rules) for group in groups]
