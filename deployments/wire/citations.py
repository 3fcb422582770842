"""Anthropic's `citations`: the sources of a text block, in that API's format."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from deployments.dialect.message import DocumentFile
from deployments.sources.finder import SourceFinder
from deployments.sources.passages import Passage
from deployments.wire.body import Json

_QUOTED = re.compile(r'["“«]([^"“”«»\n]+)["”»]')
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[。\n]")


class Citations:
    def __init__(self, files: Sequence[DocumentFile], passages: Sequence[Passage]) -> None:
        self._files = files
        cited = [each for each in passages if each.page and files[each.page.document_index].is_cited]
        self._plain = {
            each.page.document_index for each in cited if each.page and each.page.document.is_plain_text
        }
        self._finder = SourceFinder(cited)

    def of(self, text: str) -> list[Json]:
        sources = (self._finder.find(value, is_number) for value, is_number in _values_in(text) if value)
        return [self._citation(source) for source in sources if source]

    def _citation(self, source: Json) -> Json:
        index, page = source["document"], source["page"]
        common = {
            "cited_text": source["text"],
            "document_index": index,
            "document_title": self._files[index].name or None,
        }
        if index in self._plain:
            return {
                "type": "char_location",
                **common,
                "start_char_index": source["start"],
                "end_char_index": source["end"],
            }
        return {"type": "page_location", **common, "start_page_number": page, "end_page_number": page + 1}


def _values_in(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each value and whether it is a number.

    The values of free text are its quoted phrases or sentences.
    """
    try:
        yield from _leaves(from_json(text, allow_inf_nan=False))
    except ValueError:
        for sentence in _SENTENCE_END.split(text):
            yield from ((each.strip(" .,!?*-"), False) for each in _QUOTED.findall(sentence) or [sentence])


def _leaves(value: Any) -> Iterator[tuple[str, bool]]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value), not isinstance(value, str)
