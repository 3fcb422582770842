"""Reads each row's expected value from its cells: one JSON column, or a column for each field."""

import ast
import datetime
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from gramserve.batch.answers import as_text
from gramserve.batch.columns import find_column, is_our_table, no_column
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row
from gramserve.batch.shapes import EACH, Shape, Steps, name_of
from gramserve.evaluation.notation import Notation

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_NO_VALUE = ("-", "n/a", "na", "nan", "none", "null")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z][A-Z/0]+[!?])")


class Labelled(NamedTuple):
    row: Row
    value: Any


class Labels(NamedTuple):
    rows: list[Labelled]
    fields: set[Steps]
    """The fields that have a label in some row, and their ancestors. No other field can be judged."""
    notations: dict[Steps, Notation]


def read_labels(rows: Iterable[Row], shape: Shape, expected: str | None, asked: Collection[str]) -> Labels:
    """`asked` are the prompt's columns, which are no labels. A row with no label at all is left out."""
    if not (rows := list(rows)):
        raise BatchError("The file of labels has no rows.")
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    columns = _label_columns(names, shape, expected, asked)
    is_ours, groups = is_our_table(names), defaultdict[object, list[Row]](list)
    for row in rows:
        # In a table that `batch` wrote, a complete answer is a label even if all its cells are blank.
        is_whole = is_ours and row.cells["status"] == "satisfied"
        if is_whole or any(as_text(row.cells.get(column)).strip() for column in columns.values()):
            groups[as_text(row.cells["id"]) if is_ours and "item" in names else row.number].append(row)
    if not groups:
        raise BatchError(f"No row has a label in {' or '.join(map(repr, columns.values()))}.")
    raw = [Labelled(group[0], _assembled(group, columns, shape)) for group in groups.values()]
    fields = {steps for steps in columns if not shape.at(*steps).parts}
    texts = defaultdict[Steps, list[str]](list)
    for steps, value in (leaf for each in raw for leaf in _leaves(each.value)):
        fields.add(steps)
        texts[steps] += [value] * isinstance(value, str)
    notations = {steps: Notation.of(each) for steps, each in texts.items()}
    labelled = [Labelled(row, _Converter(row, notations).converted(value, shape, ())) for row, value in raw]
    return Labels(
        labelled, {steps[:length] for steps in fields for length in range(len(steps) + 1)}, notations
    )


def _label_columns(
    names: list[str], shape: Shape, expected: str | None, asked: Collection[str]
) -> dict[Steps, str]:
    """Finds each field's label column.

    A table that `batch` wrote has a value both in its own column and in its object's JSON, and the value's
    own column wins.
    """
    root = expected or "answer"
    free = [name for name in names if find_column(name, asked) is None]
    columns = {}
    for steps, _ in shape.walk():
        spellings = [name_of((root, *steps))]
        if steps and not expected and not is_our_table(names):
            spellings += name_of(steps), name_of(steps).replace("_", " ")
        if column := next(filter(None, (find_column(each, free) for each in spellings)), None):
            columns[steps] = column
    if not columns and expected:
        raise no_column(expected, names)
    if not columns:
        raise BatchError(
            "No column is named like a field of the schema. Name the labels' column with --expected."
        )
    whole = {steps for steps in columns if shape.at(*steps).kind == "object"}
    has_parts = {steps for steps in whole if all((*steps, key) in columns for key in shape.at(*steps).parts)}
    return {steps: column for steps, column in columns.items() if steps not in has_parts}


def _assembled(rows: list[Row], columns: dict[Steps, str], shape: Shape, steps: Steps = ()) -> Any:
    """Builds a label from its cells. `rows` are one row, or all the rows of one exploded answer."""
    inner = {each[len(steps)] for each in columns if each[: len(steps)] == steps and len(each) > len(steps)}
    if EACH in inner:
        items = (_assembled([row], columns, shape.at(EACH), (*steps, EACH)) for row in rows)
        return [item for item in items if item is not None]
    cell_value = _cell(rows, columns[steps], shape) if steps in columns else None
    parts = {
        key: _assembled(rows, columns, shape.at(key), (*steps, key)) for key in shape.parts if key in inner
    }
    if not parts:
        return cell_value
    value = (cell_value if isinstance(cell_value, dict) else {}) | parts
    return value if any(each is not None for each in value.values()) else None


def _cell(rows: list[Row], column: str, shape: Shape) -> Any:
    cells = {as_text(row.cells.get(column)).strip(): row for row in rows}
    cells.pop("", None)
    if len(cells) > 1:
        first, second, *_ = (row.number for row in cells.values())
        raise BatchError(f"Rows {first} and {second} are of one answer, but differ in {column!r}.")
    for text, row in cells.items():
        value = row.cells[column]
        if isinstance(value, str) and (
            shape.kind in ("object", "list") or (shape.kind == "any" and text[0] in "[{")
        ):
            value = _parsed(text)
        if shape.kind == "list" and shape.at(EACH).kind != "object" and not isinstance(value, list | None):
            return [each.strip() for each in re.split(r"[;\n]", text) if each.strip()]
        if shape.kind == "object" and len(shape.parts) == 1 and not isinstance(value, dict):
            return {key: _cell(rows, column, part) for key, part in shape.parts.items()}
        if shape.kind in ("object", "list") and not isinstance(value, dict | list | None):
            raise BatchError(f"Row {row.number} has no JSON {shape.kind} in {column!r}: {text:.80}")
        return value
    return None


def _parsed(text: str) -> Any:
    """Parses JSON, or else a Python literal, as pandas writes a dict to CSV. Other text is returned as is."""
    with suppress(ValueError):
        return json.loads(text, parse_float=Decimal)
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return text


def _leaves(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    if isinstance(value, dict | list) and value:
        for step, each in value.items() if isinstance(value, dict) else ((EACH, each) for each in value):
            yield from _leaves(each, (*steps, str(step)))
    else:
        yield steps, value


class _Converter(NamedTuple):
    """Converts a label's cells to the types that the schema gives an answer."""

    row: Row
    notations: dict[Steps, Notation]

    def converted(self, value: Any, shape: Shape, steps: Steps) -> Any:
        if isinstance(value, dict):
            return {key: self.converted(each, shape.at(key), (*steps, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [self.converted(each, shape.at(EACH), (*steps, EACH)) for each in value]
        if not (text := as_text(value).strip()):
            return None
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise self._unreadable(steps, text, "which is a spreadsheet's error")
        if shape.kind in ("number", "boolean", "date") and text.lower() in _NO_VALUE:
            return None
        notation = self.notations.get(steps, Notation())
        match shape.kind:
            case "string":
                return text
            case "number" if isinstance(value, str):
                read: Any = (amount := notation.amount(text)) and amount.value
            case "boolean":
                read = _BOOLEANS.get(text.lower())
            case "date" if notation.is_ambiguous(text):
                raise self._unreadable(
                    steps, text, "and no label shows whether the day or the month comes first"
                )
            case "date":
                read = notation.day(text)
            case _:
                return text if isinstance(value, datetime.date) else value
        if read is None:
            raise self._unreadable(steps, text, f"which is no {shape.kind}")
        return read

    def _unreadable(self, steps: Steps, text: str, problem: str) -> BatchError:
        field = name_of(steps) or "the answer"
        return BatchError(f"Row {self.row.number} has the label {text!r:.80} for {field}, {problem}.")
