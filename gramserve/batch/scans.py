"""A file that the model is shown rather than told: an image, or the pages of a PDF."""

import base64
import io
import threading
from pathlib import Path
from typing import NamedTuple

from gramserve.servers import Json

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".pdf")
MAX_PAGES = 64

_MAX_BYTES = 20 * 2**20
_DOTS_PER_POINT = 150 / 72
_LONGEST_SIDE = 2048
_PDFIUM = threading.Lock()  # it is not thread-safe


class UnreadableError(Exception):
    """The row's own fault."""


class Scan(NamedTuple):
    path: Path

    def parts(self) -> list[Json]:
        """It may take seconds."""
        if self.path.suffix.lower() == ".pdf":
            files = _pages(self.path)
        elif self.path.stat().st_size > _MAX_BYTES:
            raise UnreadableError(f"The image has more than {_MAX_BYTES:,} bytes.")
        else:
            files = [self.path.read_bytes()]
        urls = (f"data:application/octet-stream;base64,{base64.b64encode(file).decode()}" for file in files)
        return [{"type": "image_url", "image_url": {"url": url}} for url in urls]


def _pages(path: Path) -> list[bytes]:
    import pypdfium2

    files = []
    try:
        with _PDFIUM, pypdfium2.PdfDocument(path) as document:
            if len(document) > MAX_PAGES:
                raise UnreadableError(f"The PDF has more than {MAX_PAGES} pages.")
            document.init_forms()  # or what was typed into a form would not show
            for page in document:
                scale = min(_DOTS_PER_POINT, _LONGEST_SIDE / max(page.get_size()))
                page.render(scale=scale).to_pil().save(file := io.BytesIO(), "JPEG", quality=92)
                files.append(file.getvalue())
    except pypdfium2.PdfiumError as error:
        raise UnreadableError(f"The PDF cannot be read: {error}") from None
    return files
