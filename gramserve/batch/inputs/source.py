"""Chooses the reader for an input. Empty rows are left out."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.csv_files import csv_rows
from gramserve.batch.inputs.folders import FILE, TEXT, content_of, file_names, folder_rows, not_text
from gramserve.batch.inputs.json_files import json_objects, json_rows
from gramserve.batch.inputs.parquet import parquet_parts, parquet_rows
from gramserve.batch.inputs.rows import Row
from gramserve.batch.inputs.workbooks import workbook_rows

_JSON, _CSV, _WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm")
_SAMPLED_ROWS = 200


class Source:
    def __init__(self, path: Path, encoding: str, files: Path | None = None) -> None:
        """If `files` is given, a row's `text` is the file in that folder which its `file` column names."""
        try:
            codec = codecs.lookup(encoding).name
        except LookupError:
            raise BatchError(f"There is no encoding {encoding!r}.") from None
        self.path = path.absolute()
        self.encoding = "utf-8-sig" if codec == "utf-8" else codec
        self._suffix, self._files = path.suffix.lower(), files
        if not (path.is_dir() or self._suffix in (*_JSON, *_CSV, *_WORKBOOKS, ".parquet")):
            raise BatchError(f"{path} must be a .jsonl, .json, .csv, .xlsx or .parquet file, or a folder.")

    @property
    def has_a_file_for_each_row(self) -> bool:
        return bool(self._files) or (self.path.is_dir() and not self.parquet_parts)

    @cached_property
    def parquet_parts(self) -> list[Path]:
        return parquet_parts(self.path)

    def has_column(self, name: str) -> bool:
        with suppress(BatchError):
            return any(name in row.values for row in islice(self.rows([name]), _SAMPLED_ROWS))
        return False

    def stamp(self) -> int:
        """A number that changes whenever the input is written to."""
        paths = [self.path / name for name in file_names(self.path)] if self.path.is_dir() else [self.path]
        try:
            return hash(tuple((path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths))
        except FileNotFoundError:
            return 0

    def rows(self, wanted: Sequence[str], with_cells: bool = True) -> Iterator[Row]:
        """Without `with_cells`, a reader may skip the other columns."""
        if not self._files:
            yield from self._own_rows(wanted, with_cells)
            return
        texts = [name for name in wanted if name.casefold() == TEXT]
        for row in self._own_rows([FILE, *(name for name in wanted if name not in texts)], with_cells):
            content, problem = content_of(self._files, str(row.values.get(FILE)), self.encoding)
            yield row._replace(
                values=row.values | dict.fromkeys(texts, content), problem=row.problem or problem
            )

    def objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The objects of a JSON input, each with its number."""
        with self._opened() as file:
            yield from json_objects(file)

    def _own_rows(self, wanted: Sequence[str], with_cells: bool) -> Iterator[Row]:
        if self.parquet_parts:
            yield from parquet_rows(self.path, self.parquet_parts, wanted, with_cells)
        elif self.path.is_dir():
            yield from folder_rows(self.path, wanted, self.encoding)
        elif self._suffix in _WORKBOOKS:
            yield from workbook_rows(self.path, wanted)
        elif self._suffix in _JSON:
            yield from json_rows(self.objects(), wanted)
        else:
            with self._opened() as file:
                yield from csv_rows(file, wanted)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise BatchError(f"{self.path.name} {not_text(self.encoding)}") from None
