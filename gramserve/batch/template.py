"""A prompt with places for a row's values."""

import json
import re
from collections.abc import Mapping
from typing import Any

from gramserve.batch.errors import BatchError

# Braces around quotes, commas or colons are an example of JSON, and stay as they are.
_NAME = r'(?=[^{}]*\w)[^{}"\n,:]+'
_PLACE = re.compile(rf"\{{\{{(?P<doubled>{_NAME})\}}\}}|\{{(?P<single>{_NAME})\}}")


class Template:
    """`{column}`, or `{{column}}` as in Jinja. A value is never read for places of its own."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.columns = list(dict.fromkeys(map(_column, _PLACE.finditer(text))))
        if not self.columns:
            raise BatchError("The prompt names no {column}, so every row would get the same answer.")

    def lack_in(self, values: Mapping[str, Any]) -> str | None:
        """Asked about nothing, a model would make an answer up."""
        is_blank = not any(_as_text(values[column]).strip() for column in self.columns)
        return f"The row has nothing in {' or '.join(map(repr, self.columns))}." if is_blank else None

    def filled(self, values: Mapping[str, Any]) -> str:
        return _PLACE.sub(lambda place: _as_text(values[_column(place)]), self.text)


def _column(place: re.Match[str]) -> str:
    return (place["doubled"] or place["single"]).strip()


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
