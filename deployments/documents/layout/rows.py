"""Joins a table's lines into rows, since a cell's text may wrap."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from deployments.documents.layout.lines import OVERLAP, Line, Rules, span
from deployments.documents.layout.words import Cell, Row

_FIGURE = re.compile(r"\W*\d[\d\W]*")
# Measured in text heights.
_WIDEST_LEADING = 0.5
_MIN_PADDING = 0.15
_SPACE = 0.3


class TableLine(NamedTuple):
    line: Line
    cells: Row


def joined_rows(table: list[TableLine], rules: Rules) -> Iterator[Row]:
    spans = [span(list(chain(*column))) for column in _columns(table)]
    widths = [right - left for left, right in spans]
    bands = _bands(table, rules, [(left + right) / 2 for left, right in spans])
    for band in bands:
        is_whole = len(bands) > 1 and _is_one_row(band, is_among_many=len(bands) > 2)
        for row in [band] if is_whole else _rows_by_wrapping(band, widths):
            cells = [list(chain(*column)) for column in _columns(row)]
            filled = [cell for cell in cells if cell]
            yield cells if len(filled) > 1 else filled


def _bands(table: list[TableLine], rules: Rules, middles: list[float]) -> list[list[TableLine]]:
    """Splits a table's lines into bands at each rule or padding."""
    gaps = [lower.line.gap_to(upper.line) for upper, lower in pairwise(table)]
    leading = min((gap for gap in gaps if gap > OVERLAP), default=0)
    bands = [[table[0]]]
    for (upper, lower), gap in zip(pairwise(table), gaps, strict=True):
        # A rule must cross most columns: a line under one cell may be an underlined link.
        is_ruled = sum(rules.lie_between(upper.line, lower.line, x) for x in middles) > len(middles) / 2
        if is_ruled or gap > min(leading + _MIN_PADDING, _WIDEST_LEADING):
            bands.append([])
        bands[-1].append(lower)
    return bands


def _is_one_row(band: list[TableLine], is_among_many: bool) -> bool:
    """Whether a band is one row. Rules and padding may also enclose a group of rows, or the whole body."""
    columns = list(filter(None, _columns(band)))
    if any(len(column) > 1 and all(map(_is_figure, column)) for column in columns):
        return False
    unwrapped = sum(len(column) == 1 for column in columns)
    runs_on = any(cell[0].text[0].islower() for column in columns for cell in column[1:])
    return len(columns) > 1 and (
        len(columns[0]) == 1 or unwrapped >= len(columns) / 2 or (is_among_many and runs_on)
    )


def _rows_by_wrapping(band: list[TableLine], widths: list[float]) -> list[list[TableLine]]:
    rows = [[band[0]]]
    for each in band[1:]:
        if not _continues(rows[-1], each, widths):
            rows.append([])
        rows[-1].append(each)
    return rows


def _continues(row: list[TableLine], lower: TableLine, widths: list[float]) -> bool:
    columns = _columns(row)
    filled = [index for index, cell in enumerate(lower.cells) if cell]
    if lower.line.overlaps(row[-1].line) and not any(row[-1].cells[index] for index in filled):
        return any(len(column) == 1 for column in _columns([*row, lower]))
    if sum(map(bool, columns)) < 2 or (len(filled) > 1 and (filled[0] == 0 or len(filled) > len(widths) / 2)):
        return False
    pairs = [(row[-1].cells[index], lower.cells[index], widths[index]) for index in filled]
    if any(not above or _is_figure(above) or _is_figure(below) for above, below, _ in pairs):
        return False
    # A detail line, as in a bank statement: a new entry would have a first cell, or a figure of its own.
    is_detail = filled[0] > 0 and any(_is_figure(column[0]) for column in columns[1:] if column)
    return is_detail or all(_wraps(*pair) for pair in pairs)


def _wraps(above: Cell, below: Cell, width: float) -> bool:
    """Whether the line above had no room for the next word."""
    (left, right), word = span(above), below[0]
    needed = right - left + _SPACE * (word.bottom - word.top) + word.right - word.left
    return needed > width and (len(above) > 1 or word.text[0].islower())


def _columns(lines: list[TableLine]) -> list[list[Cell]]:
    """What each column holds in these lines, line by line."""
    return [list(filter(None, column)) for column in zip(*(each.cells for each in lines), strict=True)]


def _is_figure(cell: Cell) -> bool:
    return bool(_FIGURE.fullmatch("".join(word.text for word in cell)))
