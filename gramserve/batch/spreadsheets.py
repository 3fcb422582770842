"""Reads CSV as spreadsheets save it. The header is the row that names the columns which the job needs."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TextIO

from gramserve.batch.columns import plain, require_columns
from gramserve.batch.errors import BatchError

_SEPARATORS = ",;\t|"
_SAMPLED_LINES = 200
_LONGEST_CELL = 2**24


class _Layout(NamedTuple):
    separator: str
    header_at: int
    header: list[str]
    merit: tuple[int, ...]


def csv_rows(file: TextIO, wanted: Sequence[str]) -> Iterator[dict[str, str]]:
    csv.field_size_limit(_LONGEST_CELL)
    sample = list(islice(file, _SAMPLED_LINES))
    layout = max(
        (each for separator in _SEPARATORS for each in _layouts(sample, separator, wanted)),
        key=lambda each: each.merit,
        default=None,
    )
    if layout is None:
        return
    header = layout.header
    places = {name: header.index(column) for name, column in require_columns(wanted, header).items()}
    reader = csv.reader(chain(sample, file), delimiter=layout.separator, strict=True, skipinitialspace=True)
    line = 1
    try:
        for index, cells in enumerate(reader):
            if index > layout.header_at and _filled(cells) and cells != header:
                if _filled(cells[len(header) :]):
                    raise csv.Error(
                        f"it has {len(cells)} cells and the header has {len(header)}, so one lacks its quotes"
                    )
                yield {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
            line = reader.line_num + 1
    except csv.Error as error:
        raise BatchError(f"The row on line {line} of {file.name} cannot be read: {error}.") from None


def _layouts(sample: list[str], separator: str, wanted: Sequence[str]) -> Iterator[_Layout]:
    """Each row as the header. A title may name a column too, but it stands alone, above wider rows."""
    rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    for index, cells in enumerate(rows):
        if _filled(cells):
            named = len(set(map(plain, wanted)) & set(map(plain, cells)))
            fits = not any(_filled(row[len(cells) :]) for row in rows[index + 1 : index + 21])
            yield _Layout(separator, index, cells, (named, _filled(cells) > 1, fits, -index, len(cells)))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
