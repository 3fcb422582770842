"""Finds prose that is set in columns. A table has gutters too, but its cells are short or set apart."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from deployments.documents.layout.lines import Line, Rules, lines_of, span
from deployments.documents.layout.words import Word

# Measured in text heights.
_NARROWEST_GUTTER = 0.6
_NARROWEST_COLUMN = 8
_WIDEST_LEADING = 0.45
_SECTION_GAP = 0.8
_MARGIN_GAP = 2
# A full line of prose fills at least this share of its column, and has at least this many characters.
_MIN_FILL = 0.7
_MIN_CHARACTERS = 16
_MIN_LINES = 3


class _Gutter(NamedTuple):
    """A vertical white strip through `lines[start:stop]`."""

    left: float
    right: float
    start: int
    stop: int


def blocks_of(lines: list[Line], rules: Rules) -> Iterator[list[Line]]:
    """Splits lines into blocks, in reading order. Each block is read from top to bottom."""
    if found := _first_split(lines, rules):
        start, stop, columns = found
        yield from blocks_of(lines[:start], rules)
        for column in columns:
            yield from blocks_of(column, rules)
        yield from blocks_of(lines[stop:], rules)
    elif lines:
        yield lines


def _first_split(lines: list[Line], rules: Rules) -> tuple[int, int, list[list[Line]]] | None:
    if len(lines) < _MIN_LINES:
        return None
    height = median(line.height for line in lines)
    gutters = sorted(_gutters(lines, height), key=lambda gutter: gutter.start - gutter.stop)
    for gutter in gutters:
        start, stop = _trimmed(lines, gutter, rules, height)
        inside, x = lines[start:stop], (gutter.left + gutter.right) / 2
        if sum(rules.lie_between(upper, lower, x) for upper, lower in pairwise(inside)) > 1:
            continue
        if columns := _prose_columns(inside, rules, height):
            return start, stop, columns
    return None


def _gutters(lines: list[Line], height: float) -> Iterator[_Gutter]:
    """The gutters that have room for a column on either side."""
    spans = [[span(run) for run in line.runs] for line in lines]
    least = min(each[0][0] for each in spans) + _NARROWEST_COLUMN * height
    most = max(each[-1][1] for each in spans) - _NARROWEST_COLUMN * height
    narrowest = _NARROWEST_GUTTER * height
    starts: dict[tuple[float, float], int] = {}
    for index, taken in enumerate([*spans, [(least, most)]]):
        edges = pairwise([(least, least), *taken, (most, most)])
        gaps = [(max(left, least), min(right, most)) for (_, left), (right, _) in edges]
        gaps = [(left, right) for left, right in gaps if right - left >= narrowest]
        going_on: dict[tuple[float, float], int] = {}
        for (left, right), start in starts.items():
            rest = [(max(left, low), min(right, high)) for low, high in gaps if low < right and left < high]
            rest = [(low, high) for low, high in rest if high - low >= narrowest]
            for each in rest:
                going_on[each] = min(start, going_on.get(each, start))
            if not rest and index - start >= _MIN_LINES:
                yield _Gutter(left, right, start, index)
        starts = dict.fromkeys(gaps, index) | going_on


def _trimmed(lines: list[Line], gutter: _Gutter, rules: Rules, height: float) -> tuple[int, int]:
    """The gutter's range of lines, less any header, footer or table that merely leaves the gutter free."""
    inner = range(gutter.start + 1, gutter.stop)
    gaps = {index: (lines[index].top - lines[index - 1].bottom) / height for index in inner}

    def starts_section(index: int) -> bool:
        upper, lower = lines[index - 1 : index + 1]
        is_row = max(len(upper.cells), len(lower.cells)) > 2
        return is_row or gaps[index] > _SECTION_GAP or rules.lie_between(upper, lower, gutter.left)

    def is_foreign(start: int, stop: int, gap: float) -> bool:
        if stop - start == 1 and gap > _MARGIN_GAP:
            return True
        sides = [
            [span(run) for run in line.runs if (run[0].left < gutter.left) == is_left]
            for line in lines[start:stop]
            for is_left in (True, False)
        ]
        has_prose = any(
            len(side) == 1 and side[0][1] - side[0][0] >= _NARROWEST_COLUMN * height for side in sides
        )
        return any(sides[::2]) and any(sides[1::2]) and not has_prose

    cuts = [gutter.start, *filter(starts_section, inner), gutter.stop]
    while len(cuts) > 2 and is_foreign(cuts[0], cuts[1], gaps[cuts[1]]):
        del cuts[0]
    while len(cuts) > 2 and is_foreign(cuts[-2], cuts[-1], gaps[cuts[-2]]):
        del cuts[-1]
    return cuts[0], cuts[-1]


def _prose_columns(lines: list[Line], rules: Rules, height: float) -> list[list[Line]] | None:
    """The strips between all gutters that run through these lines, if each holds prose."""
    strips: list[list[Word]] = []
    reach = float("-inf")
    for word in sorted((word for line in lines for word in line.words), key=lambda word: word.left):
        if word.left - reach >= _NARROWEST_GUTTER * height:
            strips.append([])
        strips[-1].append(word)
        reach = max(reach, word.right)
    widths = [right - left for left, right in map(span, strips)]
    if len(strips) < 2 or min(widths) < _NARROWEST_COLUMN * height:
        return None
    columns = [lines_of(strip, rules) for strip in strips]
    # The last column is not judged if the text ends after a line or two of it.
    judged = columns[:-1] if _is_tail(columns[-1], columns[-2]) else columns
    return columns if all(map(_is_prose, judged, widths)) else None


def _is_tail(column: list[Line], before: list[Line]) -> bool:
    is_at_top = column[-1].top < before[min(_MIN_LINES, len(before) - 1)].top
    return is_at_top and len(before) > 3 * _MIN_LINES and len(column[0].cells) == 1


def _is_prose(column: list[Line], width: float) -> bool:
    """Whether enough of the column's lines are full and run on into the next."""

    def runs_on(line: Line, following: Line) -> bool:
        left, right = span(line.words)
        return (
            len(line.cells) == 1
            and right - left >= _MIN_FILL * width
            and sum(len(word.text) for word in line.words) >= _MIN_CHARACTERS
            and (following.gap_to(line) <= _WIDEST_LEADING or following.words[0].text[0].islower())
        )

    count = sum(runs_on(line, following) for line, following in pairwise(column))
    return count >= max(_MIN_LINES - 1, len(column) / 4)
