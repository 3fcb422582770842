"""Turns a file or a text into a request's `file` content part."""

import base64
import os
from pathlib import Path

from grammar_cache.request_errors import GramserveError
from gramserve.transport.servers import Json

PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".avif", ".heic")
PAGED = (".pdf", ".tif", ".tiff")

Document = str | bytes | os.PathLike[str]

_MAX_BYTES = 20 * 2**20
"""The server's limit on a file. Reading stops one byte past it."""
_LONGEST_PATH = 4096


def part_of(document: Document) -> Json:
    """A string is the document's text, unless it is one line that ends with a file's suffix."""
    if isinstance(document, bytes):
        return file_part(document, "")
    if isinstance(document, str):
        is_name = len(document) < _LONGEST_PATH and document.lower().endswith((*PICTURES, *PAGED, ".txt"))
        if not is_name or "\n" in document:
            return file_part(document.encode(), "")
    return file_part(read_file(path := Path(document).expanduser()), path.name)


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def file_part(content: bytes, name: str) -> Json:
    if not 0 < len(content) <= _MAX_BYTES:
        problem = f"has more than {_MAX_BYTES:,} bytes" if content else "is empty"
        raise GramserveError(400, f"{name or 'The document'} {problem}.", "invalid_document")
    return {"type": "file", "file": {"filename": name, "file_data": base64.b64encode(content).decode()}}
