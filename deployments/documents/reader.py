"""Reads files for the ingress, each in a process of its own: a parser may hang or crash in native code."""

import asyncio
import pickle
import signal
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from deployments.documents.errors import DocumentError, ReaderBusyError
from deployments.documents.kinds import Kind, kind_of, plain_text
from deployments.documents.pages import Document, Page
from grammar_cache.forking.children import run_module
from replicas.images.files import MAX_BYTES

__all__ = ["DocumentError", "DocumentReader", "ReaderBusyError"]

LENGTH = struct.Struct("!Q")
"""The length prefix of each pickle from the child: each `Page` and then None, or a `DocumentError`."""

_VARIABLES = {
    # Each thread would reserve address space, and one file should use only one core.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # OCR runs on ONNX Runtime, which would report its use to Microsoft.
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Limits:
    """The limits on reading files."""

    file_bytes: int = MAX_BYTES
    pages: int = 5000
    memory_bytes: int = 4 * 2**30
    """The address space of the process that reads one file."""
    result_bytes: int = 512 * 2**20
    """The size of the pages that the ingress then holds. A small file may unpack to any size."""

    file_cpu_s: float = 20
    """CPU time and not wall time, since a busy machine keeps a low-priority process waiting."""
    page_cpu_s: float = 0.25
    """Added as each page starts, so that a file that hangs early is stopped early."""
    drawing_cpu_s: float = 2
    """Added for each page that is read as a picture."""
    ocr_cpu_s: float = 60
    """Added for each page that goes through OCR."""
    page_wait_s: float = 600
    """Wall time from one page to the next."""

    files_at_once: int = 4
    queue_wait_s: float = 60


class Job(NamedTuple):
    content: bytes
    kind: Kind
    sees_images: bool
    limits: Limits
    drawn_page: int | None = None
    """If set, the job only draws the page with this number, and reads nothing."""


class DocumentReader:
    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self._slots = asyncio.Semaphore(self._limits.files_at_once)

    async def read(self, content: bytes, *, sees_images: bool) -> Document:
        """A page with no text layer becomes a picture if the model `sees_images`, or else needs OCR."""
        if (kind := self._kind_of(content)) == "text":
            return Document((Page(plain_text(content)),), is_plain_text=True)
        return Document(await self._run(Job(content, kind, sees_images, self._limits)))

    async def draw(self, content: bytes, number: int) -> tuple[Page, ...]:
        """Returns all pages: page `number` has its image, and the others are empty."""
        if (kind := self._kind_of(content)) == "text":
            raise DocumentError("is plain text, which has no pages to draw")
        return await self._run(Job(content, kind, True, self._limits, number))

    def _kind_of(self, content: bytes) -> Kind:
        if len(content) > self._limits.file_bytes:
            raise DocumentError(f"has more than {self._limits.file_bytes:,} bytes. Split it")
        return kind_of(content)

    async def _run(self, job: Job) -> tuple[Page, ...]:
        limits = self._limits
        try:
            async with asyncio.timeout(limits.queue_wait_s):
                await self._slots.acquire()
        except TimeoutError:
            problem = f"waited {limits.queue_wait_s:g} s while other files were read. Try again later"
            raise ReaderBusyError(problem) from None
        try:
            return await _read_in_child(job)
        finally:
            self._slots.release()


async def _read_in_child(job: Job) -> tuple[Page, ...]:
    pages: list[Page] = []
    ours, childs_end = socket.socketpair()
    with ours:
        with childs_end:
            child = run_module("deployments.documents.process", [childs_end.fileno()], **_VARIABLES)
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                await _exchange(ours, job, pages)
                return tuple(pages)
        except TimeoutError:
            raise _too_slow(len(pages) + 1) from None
        finally:
            child.kill()
            # The thread reaps the child even if this wait is cancelled.
            exit_code = await asyncio.shield(asyncio.to_thread(child.wait))
    if exit_code == -signal.SIGPROF:
        raise _too_slow(len(pages) + 1)
    # PDFium aborts both when it runs out of memory and on a bug of its own, so the message names both.
    raise DocumentError(
        f"crashed the reader at page {len(pages) + 1}: it is damaged, or needs more than "
        f"{job.limits.memory_bytes >> 20:,} MiB of memory. Print it to a new PDF"
    )


async def _exchange(connection: socket.socket, job: Job, pages: list[Page]) -> None:
    """Sends the job, and appends to `pages` as they arrive, so that a failure can name its page."""
    incoming, outgoing = await asyncio.open_connection(sock=connection)
    try:
        outgoing.write(pickle.dumps(job))
        room = job.limits.result_bytes
        while True:
            async with asyncio.timeout(job.limits.page_wait_s):
                (length,) = LENGTH.unpack(await incoming.readexactly(LENGTH.size))
                if (room := room - length) < 0:
                    most = job.limits.result_bytes >> 20
                    raise DocumentError(f"unpacks to more than {most:,} MiB of text and pictures. Split it")
                message = pickle.loads(await incoming.readexactly(length))
            if message is None:
                return
            if isinstance(message, DocumentError):
                raise message
            pages.append(message)
    finally:
        outgoing.transport.abort()


def _too_slow(page_number: int) -> DocumentError:
    return DocumentError(f"passed the time limit at page {page_number}. Split it, or print it to a new PDF")
