"""A prompt with places for a row's values."""

import json
import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from gramserve.batch.errors import BatchError
from gramserve.batch.scans import Scan
from gramserve.servers import Json

# Braces around quotes, commas or colons are an example of JSON, and stay as they are.
_NAME = r'(?=[^{}]*\w)[^{}"\n,:]+'
_PLACE = re.compile(rf"\{{\{{(?P<doubled>{_NAME})\}}\}}|\{{(?P<single>{_NAME})\}}")


class Template:
    """`{column}`, or `{{column}}` as in Jinja. A value is never read for places of its own."""

    def __init__(self, text: str, first: str | None = None) -> None:
        """If it names no column, it follows the column `first`."""
        self.text = text = text if _PLACE.search(text) or not first else f"{{{first}}}\n{text}"
        self.columns = list(dict.fromkeys(map(_column, _PLACE.finditer(text))))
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
        for place in _PLACE.finditer(self.text):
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
    return "" if value is None else str(value)
