"""Joins a table's lines into rows, since a cell's text may wrap."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from deployments.documents.layout.lines import Line, Rules, span
from deployments.documents.layout.words import Cell, Row

_FIGURE = re.compile(r"\W*\d[\d\W]*")
# In heights of the text. Lines overlap where a short cell is centred beside one that wraps.
_OVERLAP = -0.3
_WIDEST_LEADING = 0.5
_LEAST_PADDING = 0.15
_SPACE = 0.3


class TableLine(NamedTuple):
    line: Line
    cells: Row


def joined_rows(table: list[TableLine], rules: Rules) -> Iterator[Row]:
    columns = zip(*(each.cells for each in table), strict=True)
    spans = [span([word for cell in column for word in cell]) for column in columns]
    widths = [right - left for left, right in spans]
    bands = _bands(table, rules, [(left + right) / 2 for left, right in spans])
    for band in bands:
        is_whole = len(bands) > 1 and _is_one_row(band, is_among_many=len(bands) > 2)
        for row in [band] if is_whole else _rows_by_wrapping(band, widths):
            columns = zip(*(each.cells for each in row), strict=True)
            cells = [[word for cell in column for word in cell] for column in columns]
            filled = [cell for cell in cells if cell]
            yield cells if len(filled) > 1 else filled


def _bands(table: list[TableLine], rules: Rules, middles: list[float]) -> list[list[TableLine]]:
    """The lines between one rule or padding and the next."""
    gaps = [lower.line.gap_below(upper.line) for upper, lower in pairwise(table)]
    leading = min((gap for gap in gaps if gap > _OVERLAP), default=0)
    bands = [[table[0]]]
    for (upper, lower), gap in zip(pairwise(table), gaps, strict=True):
        # A line under one cell alone may be an underlined link.
        is_ruled = sum(rules.lie_between(upper.line, lower.line, x) for x in middles) > len(middles) / 2
        if is_ruled or gap > min(leading + _LEAST_PADDING, _WIDEST_LEADING):
            bands.append([])
        bands[-1].append(lower)
    return bands


def _is_one_row(band: list[TableLine], is_among_many: bool) -> bool:
    """Rules and padding may also bound a whole body of rows, or a group of them."""
    columns = [
        [cell for cell in column if cell] for column in zip(*(each.cells for each in band), strict=True)
    ]
    columns = [column for column in columns if column]
    if any(len(column) > 1 and all(map(_is_figure, column)) for column in columns):
        return False
    unwrapped = sum(len(column) == 1 for column in columns)
    runs_on = any(cell[0].text[0].islower() for column in columns for cell in column[1:])
    return len(columns) > 1 and (
        len(columns[0]) == 1 or unwrapped >= len(columns) / 2 or (is_among_many and runs_on)
    )


def _rows_by_wrapping(band: list[TableLine], widths: list[float]) -> list[list[TableLine]]:
    rows = [[band[0]]]
    for upper, lower in pairwise(band):
        has_cells = sum(map(any, zip(*(each.cells for each in rows[-1]), strict=True))) > 1
        if not (_interlock(upper, lower) or (has_cells and _wraps(upper, lower, widths))):
            rows.append([])
        rows[-1].append(lower)
    return rows


def _interlock(upper: TableLine, lower: TableLine) -> bool:
    share_column = any(above and below for above, below in zip(upper.cells, lower.cells, strict=True))
    return lower.line.gap_below(upper.line) <= _OVERLAP and not share_column


def _wraps(upper: TableLine, lower: TableLine, widths: list[float]) -> bool:
    """Whether the lower line holds only words that the cells above them had no room for."""
    filled = [index for index, cell in enumerate(lower.cells) if cell]
    if len(filled) > 1 and (filled[0] == 0 or len(filled) > len(widths) / 2):
        return False
    for index in filled:
        above, below = upper.cells[index], lower.cells[index]
        if not above or _is_figure(above) or _is_figure(below):
            return False
        left, right = span(above)
        needed = right - left + _SPACE * lower.line.height + below[0].right - below[0].left
        if needed <= widths[index] or (len(above) == 1 and not below[0].text[0].islower()):
            return False
    return True


def _is_figure(cell: Cell) -> bool:
    return bool(_FIGURE.fullmatch("".join(word.text for word in cell)))
