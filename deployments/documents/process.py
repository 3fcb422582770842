"""The child process that reads one file, and sends its pages as they are done."""

import os
import pickle
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from deployments.documents.errors import DocumentError
from deployments.documents.pages import Page
from deployments.documents.pdf import PdfFile
from deployments.documents.reader import LENGTH, Job
from deployments.documents.scans import Scan, ScanFile, is_blank, shown
from grammar_cache.forking.children import limit_memory

_NICENESS = 10
_SHOWN_DPI = 150
_OCR_DPI = 200


def main(connection: socket.socket) -> None:
    # Ctrl-C reaches the whole process group, but the server may still be draining requests.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    job: Job = pickle.load(connection.makefile("rb"))
    limit_memory(job.limits.memory_bytes)
    _add_cpu_time(job.limits.file_cpu_s)
    for message in _messages(job):
        pickled = pickle.dumps(message)
        connection.sendall(LENGTH.pack(len(pickled)) + pickled)


def _messages(job: Job) -> Iterator[Page | DocumentError | None]:
    number = 1
    try:
        file = PdfFile(job.content) if job.kind == "pdf" else ScanFile(job.content, job.kind == "tiff")
        if len(file) > job.limits.pages:
            raise DocumentError(f"has {len(file):,} pages, and the limit is {job.limits.pages:,}. Split it")
        for number in range(1, len(file) + 1):
            _add_cpu_time(job.limits.page_cpu_s)
            if job.drawn_page:
                yield shown(file.scan(number - 1)(_SHOWN_DPI)) if number == job.drawn_page else Page("")
            else:
                page = file.page(number - 1)
                yield page if isinstance(page, Page) else _read_scan(page, number, job)
        yield None
    except DocumentError as error:
        yield error
    except Exception as error:  # a damaged file can break a parser in any way
        if isinstance(error, MemoryError) or "alloc" in str(error):
            most = job.limits.memory_bytes >> 20
            yield DocumentError(f"needs more than {most:,} MiB of memory at page {number}. Scale it down")
        else:
            yield DocumentError(f"is damaged at page {number} ({error!s:.100})")


def _read_scan(scan: Scan, number: int, job: Job) -> Page:
    _add_cpu_time(job.limits.drawing_cpu_s)
    picture = scan(_SHOWN_DPI if job.sees_images else _OCR_DPI)
    if is_blank(picture):
        return Page("")
    if job.sees_images:
        return shown(picture)
    _add_cpu_time(job.limits.ocr_cpu_s)
    try:
        from deployments.documents.ocr import recognised
    except ImportError as error:
        raise DocumentError(
            f"has no text layer on page {number}, the model takes no images, and the server has no OCR "
            f"({error!s:.100}). Use a vision model, or install `gramserve[ocr]` on the server"
        ) from None
    return recognised(picture)


def _add_cpu_time(cpu_s: float) -> None:
    """Extends the CPU timer.

    SIGPROF has no handler, so it kills this process even if the ingress has died.
    """
    left, _ = signal.getitimer(signal.ITIMER_PROF)
    signal.setitimer(signal.ITIMER_PROF, left + cpu_s)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the ingress has gone
        main(socket.socket(fileno=int(sys.argv[1])))
