"""Puts the documents of a request, once they have been read, into its turns."""

import base64
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Self

from pydantic import PrivateAttr

from deployments.dialect.message import FILE_MARK, IMAGE_MARK, DocumentFile, ImageUrl, Message
from deployments.documents.pages import Document, Page
from deployments.wire.validation import WireObject


class DocumentFields(WireObject):
    _documents: Mapping[DocumentFile, Document] = PrivateAttr(default_factory=dict)

    @abstractmethod
    def given_turns(self) -> list[Message]:
        """The turns as the request gives them, with a `FILE_MARK` in place of each document."""

    def with_documents(self, documents: Mapping[DocumentFile, Document]) -> Self:
        request = self.model_copy()
        request._documents = documents
        return request

    def turns(self) -> list[Message]:
        return [_with_pages(turn, self._documents) if turn.files else turn for turn in self.given_turns()]


def image_url(page: Page) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(page.image or b'').decode()}"


def _with_pages(turn: Message, documents: Mapping[DocumentFile, Document]) -> Message:
    first, *rest = turn.content.split(FILE_MARK)
    own_images = iter(turn.image_urls)
    content, images = [first], [next(own_images) for _ in range(first.count(IMAGE_MARK))]
    for file, after in zip(turn.files, rest, strict=True):
        content += ["\n".join(filter(None, _lines(file, documents[file]))), after]
        images += (ImageUrl(image_url(page)) for page in documents[file].pages if page.image)
        images += [next(own_images) for _ in range(after.count(IMAGE_MARK))]
    return replace(turn, content="".join(content), image_urls=tuple(images), files=())


def _lines(file: DocumentFile, document: Document) -> Iterator[str]:
    yield from (file.name, file.context)
    for number, page in enumerate(document.pages, 1):
        yield f"[Page {number}]" if document.pages[1:] else ""
        yield IMAGE_MARK if page.image else page.text
