"""The rows of a file or a folder. They are read one at a time, and empty ones are left out."""

import codecs
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gramserve.batch.columns import find_column, no_column, require_columns
from gramserve.batch.errors import BatchError
from gramserve.batch.spreadsheets import csv_rows
from gramserve.documents import PAGED, PICTURES

FILE, TEXT = "file", "text"
"""The columns of a folder."""

_JSON_LINES, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".txt")
_PARQUET_ROWS = 256
_SAMPLED_ROWS = 200


class Row(NamedTuple):
    values: dict[str, Any]
    problem: str | None = None
    """Why this row cannot be asked about."""


class Source:
    def __init__(self, path: Path, encoding: str) -> None:
        try:
            codec = codecs.lookup(encoding).name
        except LookupError:
            raise BatchError(f"There is no encoding {encoding!r}.") from None
        self.path = path.absolute()
        self.encoding = "utf-8-sig" if codec == "utf-8" else codec
        self._suffix = path.suffix.lower()
        if not path.is_dir() and not (
            path.is_file() and self._suffix in (*_JSON_LINES, *_TABLES, ".parquet")
        ):
            raise BatchError(
                f"{path} must be a .jsonl, .csv or .parquet file, or a folder. Save a workbook as CSV."
            )

    @property
    def has_a_file_for_each_row(self) -> bool:
        return self.path.is_dir() and not self._parquet_files

    def has_column(self, name: str) -> bool:
        with suppress(BatchError):
            return any(name in row.values for row in islice(self.rows([name]), _SAMPLED_ROWS))
        return False

    def digest(self) -> str:
        whole = hashlib.sha256()
        for name in self._names if self.path.is_dir() else [""]:
            with (self.path / name).open("rb") as file:
                whole.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        if self.has_a_file_for_each_row:
            yield from self._texts(wanted)
        elif self._parquet_files:
            for path in self._parquet_files:
                yield from _parquet_rows(path, wanted)
        elif self._suffix in _JSON_LINES:
            yield from self._json_rows(wanted)
        else:
            with self._opened() as file:
                yield from map(Row, csv_rows(file, wanted))

    def objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Of a JSONL file, each with its line's number."""
        with self._opened() as file:
            for number, line in enumerate(file, start=1):
                try:
                    found = json.loads(line) if line.strip() else {}
                except (ValueError, RecursionError):
                    found = None
                if not isinstance(found, dict):
                    raise BatchError(
                        f"Line {number} of {self.path.name} is no JSON object. JSONL has one on each line."
                    )
                if found:
                    yield number, found

    def _json_rows(self, wanted: Sequence[str]) -> Iterator[Row]:
        """A key that some rows lack is their problem. One that all lack is the job's."""
        unseen, first = list(wanted), None
        for _, found in self.objects():
            first = first or found
            columns = {name: column for name in wanted if (column := find_column(name, found)) is not None}
            unseen = [name for name in unseen if name not in columns]
            lacks = next((f"The row has no {name!r}." for name in wanted if name not in columns), None)
            yield Row({name: found[column] for name, column in columns.items()}, lacks)
        if first and unseen:
            raise no_column(unseen[0], first)

    def _texts(self, wanted: Sequence[str]) -> Iterator[Row]:
        columns = require_columns(wanted, [FILE, TEXT])
        for file in self._names:
            try:
                path = self.path / file
                content = (
                    path if path.suffix.lower() in (*PAGED, *PICTURES) else path.read_text(self.encoding)
                )
                values, problem = {FILE: file, TEXT: content}, None
            except UnicodeError:
                values, problem = {FILE: file, TEXT: ""}, f"The file {self._is_not_text}"
            yield Row({name: values[column] for name, column in columns.items()}, problem)

    @cached_property
    def _names(self) -> list[str]:
        """Of a folder's files, at any depth. Hidden ones are left out."""
        return sorted(file.relative_to(self.path).as_posix() for file in _files_in(self.path))

    @cached_property
    def _parquet_files(self) -> list[Path]:
        """Spark and Ray Data write a table as a folder of parts, beside marks such as _SUCCESS."""
        paths = [self.path / name for name in self._names] if self.path.is_dir() else [self.path]
        parts = [path for path in paths if path == self.path or not path.name.startswith("_")]
        return parts if all(part.suffix.lower() == ".parquet" for part in parts) else []

    @property
    def _is_not_text(self) -> str:
        encoding = self.encoding.removesuffix("-sig")
        return f"is not {encoding} text. Name its encoding, as in --encoding cp1252 or utf-16."

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise BatchError(f"{self.path.name} {self._is_not_text}") from None


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not in a circle."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            if path.name.startswith("."):
                continue
            if path.is_dir():
                yield from _files_in(path, (*above, real))
            elif path.is_file():
                yield path


def _parquet_rows(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            columns = require_columns(wanted, file.schema_arrow.names)
            for rows in file.iter_batches(
                _PARQUET_ROWS, columns=list({*columns.values()}), use_threads=False
            ):
                for row in rows.to_pylist():
                    yield _decoded({name: row[key] for name, key in columns.items()})
    except (pyarrow.ArrowException, OverflowError, ValueError) as error:  # Python's dates end at 9999
        raise BatchError(f"{path.name} cannot be read as Parquet: {error}") from None


def _decoded(values: dict[str, Any]) -> Row:
    """Some writers store text as bytes."""
    try:
        return Row(
            {name: each.decode() if isinstance(each, bytes) else each for name, each in values.items()}
        )
    except UnicodeError:
        return Row(values, "The row holds bytes that are not UTF-8 text.")
