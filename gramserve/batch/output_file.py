"""Writes a job's output, and never overwrites someone else's edits.

Before each write, the journal records what the file may hold afterwards: one of a few checksummed contents,
followed by any prefix of the lines being appended. A file that holds anything else was edited.
"""

import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError, naming_file
from gramserve.batch.journal import Journal
from gramserve.transport.servers import Json

_CHUNK_BYTES = 2**20


class Content(NamedTuple):
    size: int = 0
    checksum: int = 0

    def followed_by(self, more: bytes) -> "Content":
        return Content(self.size + len(more), zlib.crc32(more, self.checksum))


def content_of(file: BinaryIO, most: int = 2**63) -> Content:
    content = Content()
    file.seek(0)
    while chunk := file.read(min(_CHUNK_BYTES, most - content.size)):
        content = content.followed_by(chunk)
    return content


def expecting(*contents: Content, adding: bytes = b"") -> Json:
    """Builds the journal's `output` fact, which says what the file may hold."""
    return {"contents": contents, "adding": adding.decode()}


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


class OutputFile:
    def __init__(self, path: Path, journal: Journal) -> None:
        self._path, self._journal, self._content = path, journal, Content()

    def check(self) -> Content:
        """Returns the file's size and checksum, or raises if someone has edited it."""
        if not has_content(self._path):
            return Content()
        expected = self._journal.fact("output") or expecting()
        with self._path.open("rb") as file:
            for content in (Content(*each) for each in expected["contents"]):
                adding = expected["adding"].encode()
                if content_of(file, content.size) == content and adding.startswith(
                    added := file.read(len(adding) + 1)
                ):
                    return content.followed_by(added)
        self._journal.write(was_edited=True)
        raise BatchError(
            f"{self._path} has been changed since the job wrote it. "
            "Move it aside: the same command then writes a new one from the answers that it has."
        )

    def replace(self, write: Callable[[BinaryIO], None]) -> None:
        """Rewrites the file atomically, so that a crash leaves either the old file or the new one."""
        target = self._path.resolve()
        partial = target.with_name(f".{target.name}.partial")
        try:
            with naming_file(self._path), partial.open("w+b") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                write(file)
                _sync(file)
                self._content = content_of(file)
            self._journal.write(output=expecting(self.check(), self._content))
            partial.replace(target)
            self._journal.write(was_edited=False)
        finally:
            partial.unlink(missing_ok=True)

    def append(self, lines: bytes, answers: Iterable[tuple[str, Answer]]) -> None:
        self._journal.write(answers, output=expecting(self._content, adding=lines))
        # If the file was deleted meanwhile, the job writes it whole at its end.
        if lines and self._path.exists():
            with naming_file(self._path), self._path.open("ab") as file:
                file.write(lines)
                _sync(file)
            self._content = self._content.followed_by(lines)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
