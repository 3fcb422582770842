"""The texts of a request that a quote or a source may come from."""

import re
from typing import Any, NamedTuple

from deployments.documents.pages import Document

Source = dict[str, Any]
"""Where a value stands, as the `source` object of a reply."""

_RUNS_ON = re.compile(r"(?:[\d,]|\w +\w+ +\w).*, *\Z")
"""A line that ends at a comma, and has a digit, another comma or three words. A greeting has none."""
_REACH = 200


class PageOf(NamedTuple):
    document: Document
    document_index: int
    """The document's index in the request, from 0."""
    number: int
    """The page number, from 1."""


class Passage(NamedTuple):
    """The text of a message or of a document's page, or a part of that from `offset` on."""

    message: int | None
    role: str
    text: str
    offset: int = 0
    page: PageOf | None = None

    @property
    def is_quotable(self) -> bool:
        return self.role in ("user", "tool")

    def source(self, start: int, end: int) -> Source:
        """The `source` object of a reply for `text[start:end]`."""
        source: Source = {} if self.message is None else {"message": self.message}
        source |= {"start": self.offset + start, "end": self.offset + end, "text": self.text[start:end]}
        source |= {"partial": True} if self._is_partial(start, end) else {}
        if self.page:
            document, index, number = self.page
            boxes = document.pages[number - 1].boxes(source["start"], source["end"])
            source |= {"document": index, "page": number, "boxes": boxes}
        return source

    def _is_partial(self, start: int, end: int) -> bool:
        """Whether these words begin or end at a line break in the middle of a phrase."""
        before, words = self.text[max(start - _REACH, 0) : start], self.text[start:end]
        earlier, last_words = before.rstrip(), words[-_REACH:]
        is_after_a_break = earlier.endswith(",") and "\n" in before[len(earlier) :]
        if is_after_a_break and (_RUNS_ON.search(earlier) or _RUNS_ON.search(f"{last_words},")):
            return any(map(str.isalpha, words))
        line_end = re.match(r"[ ,]*(?=\r?\n)", self.text[end : end + _REACH])
        return bool(line_end and _RUNS_ON.search(last_words + line_end[0])) and any(map(str.isalpha, words))
