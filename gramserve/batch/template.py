"""A prompt with places for a row's values."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

from gramserve.batch.columns import plain
from gramserve.batch.errors import BatchError
from gramserve.batch.scans import Scan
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

    def filled(self, values: Mapping[str, Any]) -> str | list[Json]:
        """A message's content."""
        pieces: list[str | Scan] = []
        at = 0
        for place in self._places:
            value = values[_column(place)]
            pieces += [self.text[at : place.start()], value if isinstance(value, Scan) else _as_text(value)]
            at = place.end()
        parts: list[Json] = []
        for is_text, run in groupby([*pieces, self.text[at:]], key=lambda piece: isinstance(piece, str)):
            if not is_text:
                parts += (part for scan in run if isinstance(scan, Scan) for part in scan.parts())
            elif text := "".join(map(str, run)):
                parts.append({"type": "text", "text": text})
        return parts[0]["text"] if [part["type"] for part in parts] == ["text"] else parts


def _column(place: re.Match[str]) -> str:
    return (place["doubled"] or place["single"]).strip()


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)  # pandas writes NaN for a missing value
