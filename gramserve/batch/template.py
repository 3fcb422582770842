"""A prompt with places for a row's values."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gramserve.batch.columns import plain
from gramserve.batch.errors import BatchError
from gramserve.documents import part_of
from gramserve.servers import Json

_NAME = r"(?=[^{}]*\w)[^{}\n]+"
_BRACES = re.compile(rf"\{{\{{(?P<doubled>{_NAME})\}}\}}|\{{(?P<single>{_NAME})\}}")
_LIKE_JSON = re.compile(r'[",:]')


class Template:
    """`{column}`, or `{{column}}` as in Jinja. A value is never read for places of its own."""

    def __init__(self, text: str, has_column: Callable[[str], bool], first: str | None = None) -> None:
        """What looks like JSON stays, unless it is a column. `first` leads a text with no place for it."""
        if first and first not in (plain(_column(each)) for each in _BRACES.finditer(text)):
            text = f"{{{first}}}\n{text}"
        self.text = text
        self._places = [
            each
            for each in _BRACES.finditer(text)
            if not _LIKE_JSON.search(each[0]) or has_column(_column(each))
        ]
        self.columns = list(dict.fromkeys(map(_column, self._places)))
        if not self.columns:
            raise BatchError("The prompt names no {column}, so every row would get the same answer.")

    def lack_in(self, values: Mapping[str, Any]) -> str | None:
        """Asked about nothing, a model would make an answer up."""
        is_blank = not any(_as_text(values[column]).strip() for column in self.columns)
        return f"The row has nothing in {' or '.join(map(repr, self.columns))}." if is_blank else None

    def chat_fields(self, values: Mapping[str, Any]) -> Json:
        """A quote or a source comes only from the row's values, and never from the prompt's own words."""
        parts: list[Json] = []
        text, spans, at = "", [], 0
        for place in self._places:
            text, at, value = text + self.text[at : place.start()], place.end(), values[_column(place)]
            if isinstance(value, Path):
                parts, text = [*parts, {"type": "text", "text": text.strip()}, part_of(value)], ""
            elif filling := _as_text(value):
                spans.append({"message": 0, "start": len(text), "end": len(text := text + filling)})
        text += self.text[at:]
        if not parts:
            return {"messages": [{"role": "user", "content": text}], "source_spans": spans}
        parts.append({"type": "text", "text": text.strip()})
        return {"messages": [{"role": "user", "content": [each for each in parts if each.get("text") != ""]}]}

    def document_column(self, values: Mapping[str, Any]) -> str:
        """That of the row's file, or else of its longest text."""
        return max(
            self.columns, key=lambda column: (isinstance(values[column], Path), len(_as_text(values[column])))
        )

    def extraction_fields(self, values: Mapping[str, Any]) -> Json:
        """The rest of the prompt is the instructions for each window."""
        column = self.document_column(values)
        document = values[column] if isinstance(values[column], Path) else _as_text(values[column]).encode()
        rest = self.chat_fields({**values, column: "(the document)"})["messages"][0]["content"]
        return {"documents": [part_of(document)], "instructions": rest.removeprefix("(the document)").strip()}


def _column(place: re.Match[str]) -> str:
    return (place["doubled"] or place["single"]).strip()


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)  # pandas writes NaN for a missing value
