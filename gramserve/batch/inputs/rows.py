"""One row of the input."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple, Self

from grammar_cache.request_errors import GramserveError
from gramserve.transport.documents import file_part, read_file
from gramserve.transport.servers import Json


class Row(NamedTuple):
    number: int
    """The number that the user sees: the row in a spreadsheet, or the line in JSONL."""
    ordinal: int
    """The position below the header, from 1. Empty rows count, so that filling one in shifts no other."""
    values: dict[str, Any]
    """The values of the columns that the job asked for, under the job's names for them."""
    cells: dict[str, Any]
    """The values of all columns, under the file's names for them."""
    problem: str | None = None
    """Why the row cannot be sent to the model."""


class DocumentFile(NamedTuple):
    """A PDF or an image. Only its digest is kept, and its bytes are read again for the request."""

    path: Path
    digest: str

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path, hashlib.sha256(read_file(path)).hexdigest())

    def part(self) -> Json:
        try:
            content = read_file(self.path)
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise self._refusal("was changed while the job ran")
        return file_part(content, self.path.name)

    def _refusal(self, problem: str) -> GramserveError:
        return GramserveError(400, f"{self.path.name} {problem}.", "invalid_document")
