"""Finds a sheet's header, the row that names the columns which the job needs, and reads the rows below."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from gramserve.batch.columns import INPUT, plain, require_columns
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row

SAMPLED_LINES = 200
SAMPLED_ROWS = 20
_MAX_TITLE_ROWS = 3


class Header(NamedTuple):
    """A row of a sheet that may be its header."""

    at: int
    names: list[str]
    places: dict[str, int]
    """The index of each wanted column that this row names."""
    heads_a_table: bool
    """Whether most rows below fit its width.

    A title may name a column too, but has one cell or wider rows below.
    """

    @property
    def rank(self) -> tuple[int, ...]:
        return len(self.places), self.heads_a_table, -self.at, len(self.names)


def possible_headers(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> list[Header]:
    wanted_names, headers = set(map(plain, wanted)), []
    for at, cells in enumerate(rows):
        if width := filled_width(cells):
            names = list(map(str, cells))
            plain_names = (plain(name).removeprefix(INPUT) for name in names)
            places = {name: place for place, name in enumerate(plain_names) if name in wanted_names}
            below = list(islice(filter(filled_width, rows[at + 1 :]), SAMPLED_ROWS))
            fitting = sum(len(row) > 1 and filled_width(row) <= width for row in below)
            headers.append(Header(at, names, places, width > 1 and 2 * fitting > len(below)))
    return headers


def best_header(headers: list[Header]) -> Header:
    return max(headers, key=lambda each: each.rank)


def refuse_a_second_header(chosen: Header, headers: list[Header]) -> None:
    """Raises if `chosen` may be a title as wide as the table, with the real header just below.

    A column's name that recurs in several rows is only a value.
    """
    rivals = [
        each
        for each in headers
        if each.at > chosen.at and each.places.keys() == chosen.places.keys() and each.places != chosen.places
    ]
    match rivals:
        case [rival] if rival.heads_a_table and rival.at - chosen.at <= _MAX_TITLE_ROWS:
            raise BatchError(
                f"Rows {chosen.at + 1} and {rival.at + 1} could each be the header. "
                "Delete the first if it is a title, or else rename the columns that the prompt uses."
            )


def rows_below(header: Header, records: Iterable[Sequence[Any]], wanted: Sequence[str]) -> Iterator[Row]:
    """`records` are the rows after the header. Empty rows and repeats of the header are skipped."""
    columns, names = require_columns(wanted, header.names), header.names
    places = {name: names.index(column) for name, column in columns.items()}
    labels = [
        name if name.strip() and names.index(name) == place else f"{name.strip() or 'column'} {place + 1}"
        for place, name in enumerate(names)
    ]
    for ordinal, record in enumerate(records, start=1):
        cells = [*record[: len(names)], *[""] * (len(names) - len(record))]
        if filled_width(cells) and cells != names:
            named = {labels[at]: cell for at, cell in enumerate(cells) if names[at].strip() or cell != ""}
            yield Row(
                header.at + 1 + ordinal, ordinal, {name: cells[at] for name, at in places.items()}, named
            )


def filled_width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((place for place in range(len(cells), 0, -1) if str(cells[place - 1]).strip()), 0)
