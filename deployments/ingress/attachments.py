"""Reads the documents that a request holds."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from deployments.dialect.message import DocumentFile
from deployments.documents.pages import Document, Page
from deployments.documents.reader import DocumentError, DocumentReader, ReaderBusyError
from deployments.ingress.image_urls import data_of, fetched, is_data_url
from deployments.wire.body import Json
from deployments.wire.documents import image_url
from grammar_cache.request_errors import GramserveError, bad_request
from replicas.errors import InputError

MAX_DOCUMENTS = 64


class Attachments:
    def __init__(self, hosts: Collection[str]) -> None:
        self._reader = DocumentReader()
        self._hosts = hosts

    async def read(
        self, files: Iterable[DocumentFile], sees_images: bool, param: str
    ) -> dict[DocumentFile, Document]:
        files, documents = list(files), dict[DocumentFile, Document]()
        if sum(bool(file.url) for file in files) > MAX_DOCUMENTS:
            raise bad_request(f"A request may have {MAX_DOCUMENTS} files.", param, "invalid_document")
        for index, file in enumerate(files):
            if not file.url:
                documents[file] = Document((Page(file.text),), is_plain_text=True)
            elif file not in documents:
                with _reported_as_error_in(file, index, param):
                    documents[file] = await self._reader.read(
                        await self._content(file), sees_images=sees_images
                    )
        return documents

    async def draw(self, file: DocumentFile, number: int) -> Json:
        with _reported_as_error_in(file, 0, "document"):
            pages = await self._reader.draw(await self._content(file), number)
        if number > len(pages):
            raise bad_request(f"The document has only {len(pages)} pages.", "page")
        return {"page_count": len(pages), "image": image_url(pages[number - 1])}

    async def _content(self, file: DocumentFile) -> bytes:
        if is_data_url(file.url):
            return await asyncio.to_thread(data_of, file.url)
        return await fetched(file.url, self._hosts)


@contextmanager
def _reported_as_error_in(file: DocumentFile, index: int, param: str) -> Iterator[None]:
    try:
        yield
    except (DocumentError, InputError) as error:
        name = f"Document {index}" + (f" ({file.name!r:.100})" if file.name else "")
        problem = error.message.removeprefix("The image ") if isinstance(error, InputError) else str(error)
        status, code = (
            (429, "overloaded") if isinstance(error, ReaderBusyError) else (400, "invalid_document")
        )
        raise GramserveError(status, f"{name} {problem.rstrip('.')}.", code, param) from None
