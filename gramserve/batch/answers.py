"""A row's answer as the journal stores it, and a JSON writer that keeps the digits of the model's numbers."""

import base64
import json
import re
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

from gramserve.transport.servers import Json

Outcome = Literal["answered", "cut", "failed"]

_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")
"""JSON allows these characters in a string, but `splitlines` and some editors end a line at them."""


class Answer(NamedTuple):
    status: str
    text: str | None = None
    """The JSON text, exactly as the model wrote it."""
    error: str | None = None
    fields: list[Json] | None = None
    max_tokens: int | None = None
    """The `max_tokens` of the request. A cut answer is asked for again once that changes."""

    @classmethod
    def failure(cls, error: str) -> Self:
        return cls("error", error=error)

    @property
    def outcome(self) -> Outcome:
        return "failed" if self.status == "error" else "answered" if self.status == "satisfied" else "cut"

    @property
    def value(self) -> Any:
        return json.loads(self.text or "null", parse_float=Decimal)


def as_json(value: Any) -> str:
    """Serialises `value` on one line. A `Decimal` keeps its digits, which a float could change."""
    match value:
        case dict():
            members = (f"{as_json(str(key))}: {as_json(each)}" for key, each in value.items())
            return "{" + ", ".join(members) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(as_json, value)) + "]"
        case float() | Decimal():
            return str(value) if Decimal(value).is_finite() else "null"
        case None | int():
            return json.dumps(value)
    text = json.dumps(as_text(value), ensure_ascii=False)
    return _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return as_json(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return "" if value is None or value != value else str(value)  # pandas writes NaN for a missing value


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes JSON's escape for it
