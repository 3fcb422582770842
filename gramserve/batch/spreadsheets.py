"""Reads CSV as spreadsheets save it. The header is the row that names the columns which the job needs."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TextIO

from gramserve.batch.columns import plain, require_columns
from gramserve.batch.errors import BatchError

_NO_SEPARATOR = "\0"
"""For a file of one column, in whose cells any other may stand without quotes."""
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_SAMPLED_LINES = 200
_SAMPLED_ROWS = 20
_MOST_TITLE_ROWS = 3
_LONGEST_CELL = 2**24


class _Layout(NamedTuple):
    """One row of the file as its header."""

    separator: str
    header_at: int
    header: list[str]
    places: dict[str, int]
    """Of the wanted columns that it names."""
    heads_a_table: bool
    """A title may name a column too, but it stands alone, or above wider rows."""

    @property
    def merit(self) -> tuple[int, ...]:
        return len(self.places), self.heads_a_table, -self.header_at, len(self.header)


def csv_rows(file: TextIO, wanted: Sequence[str]) -> Iterator[dict[str, str]]:
    csv.field_size_limit(_LONGEST_CELL)
    sample = list(islice(file, _SAMPLED_LINES))
    layouts = [each for separator in _SEPARATORS for each in _layouts(sample, separator, wanted)]
    if not layouts:
        return
    layout = max(layouts, key=lambda each: each.merit)
    header = layout.header
    places = {name: header.index(column) for name, column in require_columns(wanted, header).items()}
    _refuse_a_second_header(layout, layouts)
    for line, cells in islice(_records(file, layout), layout.header_at + 1, None):
        if (width := _width(cells)) > len(header):
            cause = f"it has {len(cells)} cells and the header has {len(header)}, so one lacks its quotes"
            raise _unreadable(file, line, cause)
        if width and cells != header:
            yield {name: cells[place] if place < len(cells) else "" for name, place in places.items()}


def _layouts(sample: list[str], separator: str, wanted: Sequence[str]) -> Iterator[_Layout]:
    rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    names = set(map(plain, wanted))
    for index, cells in enumerate(rows):
        if width := _width(cells):
            places = {name: place for place, name in enumerate(map(plain, cells)) if name in names}
            below = list(islice(filter(_width, rows[index + 1 :]), _SAMPLED_ROWS))
            fitting = sum(len(row) > 1 and _width(row) <= width for row in below)
            yield _Layout(separator, index, cells, places, width > 1 and 2 * fitting > len(below))


def _refuse_a_second_header(chosen: _Layout, layouts: list[_Layout]) -> None:
    """A title may be as wide as its table. A column's name that keeps coming is only a value."""
    rivals = [
        each
        for each in layouts
        if each.separator == chosen.separator
        and each.header_at > chosen.header_at
        and each.places.keys() == chosen.places.keys()
        and each.places != chosen.places
    ]
    match rivals:
        case [rival] if rival.heads_a_table and rival.header_at - chosen.header_at <= _MOST_TITLE_ROWS:
            raise BatchError(
                f"Rows {chosen.header_at + 1} and {rival.header_at + 1} could each be the header. "
                "Delete the first if it is a title, or else rename the columns that the prompt uses."
            )


def _records(file: TextIO, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line."""
    file.seek(0)
    is_plain_tsv = layout.separator == "\t" and all(
        line.count("\t") == len(layout.header) - 1
        for line in islice(file, layout.header_at, None)
        if line.strip()
    )
    file.seek(0)
    if is_plain_tsv:
        yield from enumerate(map(_tab_separated, file), start=1)
        return
    reader = csv.reader(file, delimiter=layout.separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _unreadable(file, line, str(error)) from None


def _tab_separated(line: str) -> list[str]:
    """Many programs write TSV with no quoting, so a mark that is no proper quote is text."""
    cells = line.rstrip("\r\n").split("\t")
    with suppress(csv.Error):
        [unquoted] = csv.reader([line], delimiter="\t", strict=True, skipinitialspace=True)
        if len(unquoted) == len(cells):
            return unquoted
    return cells


def _width(cells: list[str]) -> int:
    """Up to the last cell that is filled."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _unreadable(file: TextIO, line: int, cause: str) -> BatchError:
    return BatchError(f"The row on line {line} of {file.name} cannot be read: {cause}.")
