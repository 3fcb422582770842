"""The limits on reading files."""

from dataclasses import dataclass

from replicas.images.files import MAX_BYTES


@dataclass(frozen=True)
class Limits:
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
