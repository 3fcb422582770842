"""A prompt template with placeholders for a row's values, and its system message and examples."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from gramserve.batch.answers import as_text
from gramserve.batch.columns import find_column, plain
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.folders import TEXT
from gramserve.batch.inputs.rows import DocumentFile
from gramserve.transport.documents import file_part
from gramserve.transport.servers import Json

_NAME = r"(?=[^{}]*\w)[^{}\n]+"
_BRACES = re.compile(rf"\{{\{{(?P<doubled>{_NAME})\}}\}}|\{{(?P<single>{_NAME})\}}")
_LIKE_JSON = re.compile(r'[",:]')
_THE_DOCUMENT = "(the document)"


class Example(NamedTuple):
    values: dict[str, str]
    answer: str
    """The expected answer, as JSON text."""


@dataclass(frozen=True)
class Prompt:
    """A placeholder is `{column}`, or `{{column}}` as in Jinja. Braces in a row's values are not expanded."""

    template: str
    columns: list[str]
    system: str | None = None
    examples: list[Example] = field(default_factory=list)

    @classmethod
    def parse(cls, template: str, has_column: Callable[[str], bool], first: str | None = None) -> Self:
        """Finds the template's columns.

        Braces that look like JSON stay as text, unless they name a column. The column `first` is put at the
        start if the template has no placeholder for it.
        """
        if first and first not in (plain(_column(each)) for each in _BRACES.finditer(template)):
            template = f"{{{first}}}\n{template}"
        named = dict.fromkeys(map(_column, _BRACES.finditer(template)))
        if not (columns := [name for name in named if not _LIKE_JSON.search(name) or has_column(name)]):
            raise BatchError("The prompt names no {column}, so every row would get the same answer.")
        return cls(template, columns)

    @property
    def text_column(self) -> str | None:
        return find_column(TEXT, self.columns)

    def chat_fields(self, values: Mapping[str, Any]) -> Json:
        """The chat request's messages. `source_spans` confines quotes and sources to the row's values."""
        messages: list[Json] = [{"role": "system", "content": self.system}] if self.system else []
        for example in self.examples:
            messages.append({"role": "user", "content": self._filled(example.values)[0]})
            messages.append({"role": "assistant", "content": example.answer})
        content, spans = self._filled(values)
        sources = [{"message": len(messages), "start": start, "end": end} for start, end in spans]
        messages.append({"role": "user", "content": content})
        return {"messages": messages} | ({"source_spans": sources} if sources else {})

    def extraction_fields(self, values: Mapping[str, Any]) -> Json:
        """The /v1/extract request's fields. The prompt without the document becomes its `instructions`."""
        column = self.document_column(values)
        others = {name: as_text(values[name]) for name in self.columns if name != column}
        rest = str(self._filled(others | {column: _THE_DOCUMENT})[0]).removeprefix(_THE_DOCUMENT).strip()
        document = values[column]
        is_file = isinstance(document, DocumentFile)
        return {
            "documents": [document.part() if is_file else file_part(as_text(document).encode(), "")],
            "instructions": "\n\n".join(filter(None, (self.system, rest))),
            "examples": [
                {"text": each.values[column], "value": json.loads(each.answer)} for each in self.examples
            ],
        }

    def document_column(self, values: Mapping[str, Any]) -> str:
        """The column that holds the row's file, or else its longest text."""
        return max(
            self.columns,
            key=lambda name: (isinstance(values[name], DocumentFile), len(as_text(values[name]))),
        )

    def _filled(self, values: Mapping[str, Any]) -> tuple[str | list[Json], list[tuple[int, int]]]:
        """Returns a message's content, and the spans of the row's values in it.

        A message with a file gets no spans, since the file is then the only source.
        """
        parts: list[Json] = []
        text, spans, at = "", [], 0
        for place in (each for each in _BRACES.finditer(self.template) if _column(each) in self.columns):
            text, at, value = text + self.template[at : place.start()], place.end(), values[_column(place)]
            if isinstance(value, DocumentFile):
                parts, text = [*parts, {"type": "text", "text": text.strip()}, value.part()], ""
            elif filling := as_text(value):
                spans.append((len(text), len(text := text + filling)))
        text += self.template[at:]
        if not parts:
            return text, spans
        parts.append({"type": "text", "text": text.strip()})
        return [each for each in parts if each.get("text") != ""], []


def _column(place: re.Match[str]) -> str:
    return (place["doubled"] or place["single"]).strip()
