"""Reads the sheet of an Excel workbook that has the columns which the job needs."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.headers import (
    SAMPLED_LINES,
    best_header,
    possible_headers,
    refuse_a_second_header,
    rows_below,
)
from gramserve.batch.inputs.rows import Row
from gramserve.batch.spreadsheets import CUT_MARK, unescaped


def workbook_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # about unsupported styles and extensions
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            yield from map(_checked, _rows(book, wanted))
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise BatchError(f"{path.name} cannot be read as a workbook. Is it encrypted? ({error})") from None


def _rows(book: Any, wanted: Sequence[str]) -> Iterator[Row]:
    candidates = {
        sheet: possible_headers(list(islice(_records(sheet), SAMPLED_LINES)), wanted)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    best = {sheet: best_header(headers) for sheet, headers in candidates.items() if headers}
    most = max((len(header.places) for header in best.values()), default=0)
    sheets = [sheet for sheet, header in best.items() if len(header.places) == most]
    sheets = [sheet for sheet in sheets if best[sheet].heads_a_table] or sheets
    if most and sheets[1:]:
        titles = " and ".join(repr(sheet.title) for sheet in sheets)
        raise BatchError(f"The sheets {titles} each have the prompt's columns. Hide or delete all but one.")
    for sheet in sheets[:1]:
        refuse_a_second_header(header := best[sheet], candidates[sheet])
        yield from rows_below(header, islice(_records(sheet), header.at + 1, None), wanted)


def _records(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some writers state a wrong size, and the rest of the sheet would be lost
    return (list(map(_value, cells)) for cells in sheet.iter_rows(min_row=1, min_col=1))


def _value(cell: Any) -> Any:
    """The value as the sheet displays it: a date has no time of 00:00, and an id keeps its leading zeros."""
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescaped(value)
        case datetime.datetime() if value.time() == datetime.time():
            return value.date()
        case int() if re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
    return value


def _checked(row: Row) -> Row:
    cut = [name for name, value in row.values.items() if str(value).endswith(CUT_MARK)]
    return row._replace(problem=f"The workbook holds only the start of {cut[0]!r}.") if cut else row
