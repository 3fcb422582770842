"""A labelled row as a line of JSONL or CSV."""

import csv
import io
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


class Labelled(NamedTuple):
    id: Any
    status: str
    answer: str | None = None
    """The model's own JSON, since reading its numbers and writing them again could change them."""
    error: str | None = None
    fields: list[Any] | None = None


def json_line(value: Any) -> bytes:
    return _encoded(_json(value) + "\n")


class JsonLines:
    header = b""

    def __init__(self, with_fields: bool) -> None:
        self._with_fields = with_fields

    def line(self, row: Labelled) -> bytes:
        members = {"id": _json(row.id), "answer": _on_one_line(row.answer or "null")}
        members |= {"status": _json(row.status), "error": _json(row.error)}
        members |= {"fields": _json(row.fields)} if self._with_fields else {}
        return _encoded("{" + ", ".join(f'"{key}": {text}' for key, text in members.items()) + "}\n")


class Csv:
    """Each of the schema's own properties has a column, beside the whole answer."""

    def __init__(self, with_fields: bool, properties: list[str]) -> None:
        self._with_fields = with_fields
        self._properties = properties
        names = ["id", *(f"answer.{key}" for key in properties), "answer", "status", "error"]
        # Without the mark, Excel reads the file in the machine's own code page.
        self.header = "\ufeff".encode() + _csv_line(names + ["fields"] * with_fields)

    def line(self, row: Labelled) -> bytes:
        answer = json.loads(row.answer or "null", parse_float=Decimal)
        values = (answer.get(key) if isinstance(answer, dict) else None for key in self._properties)
        whole = answer if isinstance(answer, int | Decimal) else row.answer and _on_one_line(row.answer)
        return _csv_line([row.id, *values, whole, row.status, row.error, *[row.fields] * self._with_fields])


def _csv_line(values: Iterable[Any]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(map(_cell, values))
    return _encoded(line.getvalue())


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running a text. One that starts with its own gets another."""
    if isinstance(value, str):
        return "'" * value.lstrip(" ").startswith(_STARTS_A_FORMULA) + value
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=float)
    return "" if value is None else str(value)


def _on_one_line(json_text: str) -> str:
    """No JSON string holds a line break."""
    return "".join(line.strip(" \t\r") for line in json_text.split("\n"))


def _json(value: Any) -> str:
    return json.dumps(None if value != value else value, ensure_ascii=False, default=str)  # NaN is no JSON


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes JSON's escape for it
