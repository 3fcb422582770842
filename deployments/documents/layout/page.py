"""Writes a page's text in reading order, and notes where each word went."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

import numpy as np

from deployments.documents.layout.columns import blocks_of
from deployments.documents.layout.lines import Rules, lines_of
from deployments.documents.layout.tables import rows_of
from deployments.documents.layout.words import MAX_SHIFT_IN_WORD, RIGHT_TO_LEFT, Box, Cell, Row, Sheet, Word
from deployments.documents.pages import CELL_SEPARATOR, WORD, Page

# Measured in text heights.
_TOUCHING = 0.08


def laid_out(sheets: Iterable[Sheet]) -> Page:
    parts: list[str] = []
    places: list[tuple[int, int, Box]] = []
    length, pending = 0, ""
    for row in _rows(sheets):
        for number, cell in enumerate(row):
            pending += CELL_SEPARATOR if number else ""
            last = None
            for word in _as_read(cell):
                pending += " " if last and not _is_one_word(last, word) else ""
                parts += pending, word.text
                start = length + len(pending)
                length, pending, last = start + len(word.text), "", word
                places.append((start, length, word.box))
        pending += "\n"
    return Page("".join(parts) + pending.rstrip("\n"), np.array(places, WORD))


def _rows(sheets: Iterable[Sheet]) -> Iterator[Row]:
    for sheet in sheets:
        rules = Rules(sheet.rules)
        for block in blocks_of(lines_of(sheet.words, rules), rules):
            yield from rows_of(block, rules)
            yield []


def _is_one_word(first: Word, second: Word) -> bool:
    height = first.bottom - first.top
    return (
        not first.is_spaced
        and abs(second.left - first.right) <= _TOUCHING * height
        and abs(second.bottom - first.bottom) <= MAX_SHIFT_IN_WORD * height
    )


def _as_read(cell: Cell) -> Cell:
    """Puts a cell in reading order.

    Hebrew and Arabic run right to left, but figures and Latin words among them do not.
    """
    if 2 * sum(bool(RIGHT_TO_LEFT.search(word.text)) for word in cell) < len(cell):
        return cell
    ordered: Cell = []
    starts = [index for index, word in enumerate(cell) if not index or word.left < cell[index - 1].left]
    for start, stop in pairwise([*starts, len(cell)]):  # the lines of a cell that wraps
        runs = groupby(reversed(cell[start:stop]), lambda word: bool(RIGHT_TO_LEFT.search(word.text)))
        for is_right_to_left, run in runs:
            ordered += run if is_right_to_left else reversed(list(run))
    return ordered
