"""Reads CSV as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TextIO

from gramserve.batch.columns import is_our_table
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.headers import (
    SAMPLED_LINES,
    SAMPLED_ROWS,
    Header,
    best_header,
    filled_width,
    possible_headers,
    refuse_a_second_header,
    rows_below,
)
from gramserve.batch.inputs.rows import Row
from gramserve.batch.spreadsheets import unescape_formula

_NO_SEPARATOR = "\0"
"""The separator of a one-column file, whose cells may hold any real separator without quotes."""
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_QUOTED = re.compile(r'"[^"]*"')

csv.field_size_limit(2**31 - 1)


class _Record(NamedTuple):
    line: int
    cells: list[str]
    is_spaced: bool = False
    """Whether a space follows a separator in the record, which suggests a comma in unquoted prose."""


def csv_rows(file: TextIO, wanted: Sequence[str]) -> Iterator[Row]:
    sample = list(islice(file, SAMPLED_LINES))
    candidates = {
        separator: possible_headers(
            list(csv.reader(sample, delimiter=separator, skipinitialspace=True)), wanted
        )
        for separator in _SEPARATORS
    }
    best = {separator: best_header(headers) for separator, headers in candidates.items() if headers}
    if best:
        separator = max(best, key=lambda each: best[each].rank)
        refuse_a_second_header(header := best[separator], candidates[separator])
        yield from rows_below(header, _whole_rows(file, separator, header), wanted)


def _whole_rows(file: TextIO, separator: str, header: Header) -> Iterator[list[str]]:
    """Yields the rows below the header.

    A row with more cells than the header raises unless they are plainly padding: even an empty one may come
    from an unquoted separator.
    """
    heading, *first = islice(_records(file, separator, header), header.at, header.at + 1 + SAMPLED_ROWS)
    counts = [len(each.cells) for each in first if filled_width(each.cells)]
    padded_to = min(counts) if counts[1:] else 0
    width, last_wanted = len(header.names), max(header.places.values(), default=0)
    for line, cells, is_spaced in islice(_records(file, separator, header), header.at + 1, None):
        filled = filled_width(cells)
        is_padding = filled <= width and (len(cells) == padded_to or filled <= last_wanted + 1)
        if len(cells) > width and filled and (not is_padding or is_spaced > heading.is_spaced):
            cause = f"it has {len(cells)} cells and the header has {width}, so one lacks its quotes"
            raise _unreadable(file, line, cause)
        yield list(map(unescape_formula, cells)) if is_our_table(header.names) else cells


def _records(file: TextIO, separator: str, header: Header) -> Iterator[_Record]:
    file.seek(0)
    is_plain_tsv = separator == "\t" and all(
        line.count("\t") == len(header.names) - 1 for line in islice(file, header.at, None) if line.strip()
    )
    file.seek(0)
    if is_plain_tsv:
        yield from (_Record(number, _tab_separated(line)) for number, line in enumerate(file, start=1))
        return
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for each in file:
            taken.append(each)
            yield each

    reader, line = csv.reader(lines(), delimiter=separator, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield _Record(line, cells, f"{separator} " in _QUOTED.sub("", "".join(taken).replace(' "', '"')))
            line = reader.line_num + 1
            taken.clear()
    except csv.Error as error:
        raise _unreadable(file, line, str(error)) from None


def _tab_separated(line: str) -> list[str]:
    """Many programs write TSV with no quoting, so a quotation mark that does not parse is kept as text."""
    cells = line.rstrip("\r\n").split("\t")
    with suppress(csv.Error):
        [unquoted] = csv.reader([line], delimiter="\t", strict=True, skipinitialspace=True)
        if len(unquoted) == len(cells):
            return unquoted
    return cells


def _unreadable(file: TextIO, line: int, cause: str) -> BatchError:
    return BatchError(f"The row on line {line} of {file.name} cannot be read: {cause}.")
