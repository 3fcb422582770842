"""The file formats of a labelled table."""

import csv
import datetime
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from gramserve.batch import spreadsheets
from gramserve.batch.answers import Answer, as_json, as_text, encoded
from gramserve.batch.errors import BatchError
from gramserve.batch.outputs.parts import parts_of
from gramserve.batch.outputs.table import Table, TableRow
from gramserve.batch.snapshot import Entry
from gramserve.batch.tasks import Results

_ROW_GROUP = 2048
_EXCEL_DIGITS = 15


class Format(ABC):
    def __init__(self, table: Table) -> None:
        self._table = table

    @abstractmethod
    def write(self, file: BinaryIO, results: Results) -> None: ...

    def lines(self, entry: Entry, answer: Answer) -> bytes:
        """The bytes that one row appends. Empty for a format that can only be written whole."""
        return b""

    def _rows(self, results: Results) -> Iterator[TableRow]:
        return (row for entry, answer in results() for row in self._table.rows(entry, answer))


class JsonLines(Format):
    def write(self, file: BinaryIO, results: Results) -> None:
        file.writelines(self.lines(*each) for each in results())

    def lines(self, entry: Entry, answer: Answer) -> bytes:
        lines = []
        for part in parts_of(answer, self._table.exploded):
            line = {"id": entry.id} | ({} if self._table.exploded is None else {"item": part.item})
            line |= {"answer": part.value, "status": answer.status, "error": answer.error}
            line |= (
                {"fields": answer.fields and [each for _, each in part.entries]}
                if self._table.shows_fields
                else {}
            )
            lines.append(encoded(as_json(line) + "\n"))
        return b"".join(lines)


class Csv(Format):
    def write(self, file: BinaryIO, results: Results) -> None:
        # Without the byte order mark, Excel reads the file in the machine's own code page.
        file.write("\ufeff".encode() + _csv_line(self._table.columns))
        file.writelines(self.lines(*each) for each in results())

    def lines(self, entry: Entry, answer: Answer) -> bytes:
        rows = self._table.rows(entry, answer)
        return b"".join(_csv_line(map(row.cells.get, self._table.columns)) for row in rows)


def _csv_line(values: Iterable[Any]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(
        spreadsheets.escape_formula(as_text(value)) for value in values
    )
    return encoded(line.getvalue())


class Parquet(Format):
    def write(self, file: BinaryIO, results: Results) -> None:
        import pyarrow
        from pyarrow import parquet

        types = dict.fromkeys(self._table.columns, pyarrow.null())
        for group in self._groups(results):
            types = {name: _wider_type(types[name], group[name]) for name in types}
        schema = pyarrow.schema(
            (name, pyarrow.string() if each == "null" else each) for name, each in types.items()
        )
        with parquet.ParquetWriter(file, schema) as writer:
            for group in self._groups(results):
                writer.write_table(
                    pyarrow.table([_array(group[each.name], each.type) for each in schema], schema=schema)
                )

    def _groups(self, results: Results) -> Iterator[dict[str, list[Any]]]:
        rows = self._rows(results)
        while group := list(islice(rows, _ROW_GROUP)):
            yield {name: [_as_float(row.cells.get(name)) for row in group] for name in self._table.columns}


def _wider_type(earlier: Any, values: list[Any]) -> Any:
    """The Arrow type that holds both the earlier row groups and `values`, or else string."""
    import pyarrow

    try:
        inferred = pyarrow.array(values).type
        schemas = [pyarrow.schema([("", each)]) for each in (earlier, inferred)]
        wider = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return pyarrow.string()
    return pyarrow.string() if "struct<>" in str(wider) else wider  # Parquet has no empty struct


def _array(values: list[Any], kind: Any) -> Any:
    import pyarrow

    if kind == "string":
        values = [None if each is None else encoded(as_text(each)) for each in values]
    elif kind == "double":
        values = [None if each is None else float(each) for each in values]
    return pyarrow.array(values, kind)


def _as_float(value: Any) -> Any:
    """A decimal with more digits than a float holds becomes text, and keeps them."""
    if not isinstance(value, Decimal):
        return value
    return float(value) if Decimal(repr(float(value))) == value else str(value)


class Workbook(Format):
    def write(self, file: BinaryIO, results: Results) -> None:
        import openpyxl
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.styles import Font, PatternFill
        from openpyxl.utils import get_column_letter

        book, columns = openpyxl.Workbook(write_only=True), self._table.columns
        sheet, bold, yellow = book.create_sheet("answers"), Font(bold=True), PatternFill("solid", "FFF2CC")

        def cell(value: Any, **style: Any) -> Any:
            written = WriteOnlyCell(sheet, _excel_value(value))
            if isinstance(written.value, str):
                written.data_type = "s"  # or a text that starts with "=" would be a formula
            for name, each in style.items():
                setattr(written, name, each)
            return written

        sheet.freeze_panes, count = "B2", 1
        for number, name in enumerate(columns, start=1):
            sheet.column_dimensions[get_column_letter(number)].width = min(max(len(name) + 4, 10), 40)
        sheet.append([cell(name, font=bold) for name in columns])
        for cells, flagged in self._rows(results):
            check_fits_a_sheet(count := count + 1, len(columns))
            sheet.append(
                [cell(cells.get(name), **({"fill": yellow} if name in flagged else {})) for name in columns]
            )
        sheet.auto_filter.ref = f"A1:{get_column_letter(len(columns))}{count}"
        book.save(file)


def check_fits_a_sheet(rows: int, columns: int) -> None:
    if rows > spreadsheets.MAX_ROWS or columns > spreadsheets.MAX_COLUMNS:
        size = f"{spreadsheets.MAX_ROWS:,} rows and {spreadsheets.MAX_COLUMNS:,} columns"
        raise BatchError(f"A sheet has at most {size}. Choose .csv or .parquet for --output.")


def _excel_value(value: Any) -> Any:
    """A value that Excel would alter, such as a 20-digit number or a time with a zone, becomes text."""
    match value:
        case None | "":
            return None
        case bool():
            return value
        case float() if math.isfinite(value):
            return value
        case int() | Decimal() if len(Decimal(value).as_tuple().digits) <= _EXCEL_DIGITS:
            return value
        case datetime.date() if value.year >= 1900 and not getattr(value, "tzinfo", None):
            return value
    return spreadsheets.cell_text(as_text(value))


_FORMATS: dict[str, type[Format]] = {
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".csv": Csv,
    ".parquet": Parquet,
    ".xlsx": Workbook,
}


def is_flat(output: Path) -> bool:
    if (kind := _FORMATS.get(output.suffix.lower())) is None:
        raise BatchError("--output must be a .jsonl, .csv, .parquet or .xlsx file.")
    return kind is not JsonLines


def format_for(output: Path, table: Table, rows: int) -> Format:
    if (kind := _FORMATS[output.suffix.lower()]) is Workbook:
        check_fits_a_sheet(rows + 1, len(table.columns))
    return kind(table)
