"""The texts of a request that a quote or a source may come from."""

from typing import NamedTuple

from deployments.documents.pages import Document
from deployments.wire.body import Json


class PageOf(NamedTuple):
    document: Document
    document_index: int
    """Among the request's, from 0."""
    number: int
    """Of the page, from 1."""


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

    def source(self, start: int, end: int) -> Json:
        """Of `text[start:end]`, as a reply words it."""
        source: Json = {} if self.message is None else {"message": self.message}
        source |= {"start": self.offset + start, "end": self.offset + end, "text": self.text[start:end]}
        if self.page:
            document, index, number = self.page
            boxes = document.pages[number - 1].boxes(source["start"], source["end"])
            source |= {"document": index, "page": number, "boxes": boxes}
        return source
