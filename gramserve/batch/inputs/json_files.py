"""Reads JSON Lines, or one JSON array of objects."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from gramserve.batch.columns import find_input_column, no_column
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row


def json_objects(file: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each object with its line number, or with its position in the array."""
    name, is_array = Path(file.name).name, file.read(1024).lstrip().startswith("[")
    file.seek(0)
    for number, record in enumerate(_items(file, name) if is_array else map(_parsed, file), start=1):
        if not isinstance(record, dict):
            raise BatchError(
                f"{'Item' if is_array else 'Line'} {number} of {name} is no JSON object. "
                "Give an array of objects, or one object on each line."
            )
        if record:
            yield number, record


def json_rows(objects: Iterable[tuple[int, dict[str, Any]]], wanted: Sequence[str]) -> Iterator[Row]:
    """A row that lacks a key fails alone. If all rows lack it, the job fails."""
    unseen, first = list(wanted), None
    for number, record in objects:
        first = first or record
        columns = {name: each for name in wanted if (each := find_input_column(name, record)) is not None}
        unseen = [name for name in unseen if name not in columns]
        lacks = next((f"The row has no {name!r}." for name in wanted if name not in columns), None)
        yield Row(number, number, {name: record[column] for name, column in columns.items()}, record, lacks)
    if first and unseen:
        raise no_column(unseen[0], first)


def _items(file: TextIO, name: str) -> Any:
    try:
        return json.load(file)
    except (json.JSONDecodeError, RecursionError) as error:
        raise BatchError(f"{name} starts as a JSON array, but cannot be read as one: {error}") from None


def _parsed(line: str) -> Any:
    try:
        return json.loads(line) if line.strip() else {}
    except (ValueError, RecursionError):
        return None
