"""One row of the input."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple, Self

from grammar_cache.request_errors import GramserveError
from gramserve.documents import file_part, read_file
from gramserve.servers import Json


class Row(NamedTuple):
    number: int
    """As the file's own program shows it: a spreadsheet's row, or a line of JSONL."""
    ordinal: int
    """From 1, below the header. Empty rows count, so that filling one in shifts no other."""
    values: dict[str, Any]
    """Of the columns that the job asked for, under the names that it used."""
    cells: dict[str, Any]
    """Of all columns, under the file's names."""
    problem: str | None = None
    """Why this row cannot be asked about."""


class DocumentFile(NamedTuple):
    """A PDF or a picture. Its bytes are read again when its row is asked about."""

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
