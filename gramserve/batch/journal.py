"""Writes a job's output so that it can go on after any stop, with no row lost or doubled.

OUTPUT.resume is a format that we keep. docs/batch.md describes it, and the tests hold a sample of each
version. An entry reaches the disk before its line does. So the output can only fall short of the journal, and
a byte in it that the journal does not know is someone else's.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from gramserve.batch.errors import BatchError

FORMAT, VERSION = "gramserve-batch", 1

_HEADER_ROW = 0


class Line(NamedTuple):
    row: int
    content: bytes
    has_failed: bool = False


class Journal:
    def __init__(self, output: Path, job: dict[str, Any], header: bytes, source: str | None = None) -> None:
        """`job` is all that must be the same for the job to go on."""
        self.source = source
        """The model's pinned id. A job that goes on has the one that it began with."""
        self.finished = self.failed = 0
        self._path, self._own_path = output, output.with_name(f"{output.name}.resume")
        self._job, self._header = job, header
        self._row_ending = b"\r\n" if header.endswith(b"\r\n") else b"\n"
        self._is_done = bytearray()

    def __enter__(self) -> Self:
        if not self._own_path.exists() and self._path.exists() and self._path.stat().st_size:
            raise self._in_the_way("exists, and no job of gramserve's wrote it")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            self._entries = files.enter_context(self._own_path.open("a+b"))
            try:
                fcntl.flock(self._entries, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BatchError(f"Another job is writing {self._path}.") from None
            self._output = files.enter_context(self._path.open("a+b"))
            self._recover()
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def has(self, row: int) -> bool:
        return row < len(self._is_done) and bool(self._is_done[row])

    def write(self, lines: Sequence[Line]) -> None:
        for row, content, has_failed in lines:
            self._entries.write(b"%d %d %d %d\n" % (row, len(content), zlib.crc32(content), has_failed))
        self._entries.flush()
        os.fsync(self._entries.fileno())
        self._output.write(b"".join(line.content for line in lines))
        self._output.flush()
        for line in lines:
            self._count(line.row, line.has_failed)

    def _recover(self) -> None:
        self._entries.seek(0)
        self._output.seek(0)
        if not self._output.peek():
            self._begin()
            return
        earlier, source = self._read_job(self._entries)
        kept_entries, kept_output = self._entries.tell(), 0
        for entry in self._entries:
            if not entry.endswith(b"\n"):
                break
            try:
                row, size, checksum, has_failed = map(int, entry.split())
            except ValueError:
                raise self._in_the_way(f"cannot be resumed, since {self._own_path.name} is damaged") from None
            content = self._output.read(size)
            if len(content) < size and not content.endswith(self._row_ending):  # a whole row was not cut off
                break
            if zlib.crc32(content) != checksum:
                raise self._in_the_way("has been changed since the job wrote it")
            self._count(row, bool(has_failed))
            kept_entries, kept_output = kept_entries + len(entry), kept_output + size
        if self._output.read(1):
            raise self._in_the_way("has been added to since the job wrote it")
        if not self.finished:
            self._begin()
            return
        for key in dict.fromkeys([*self._job, *earlier]):
            if json.dumps(self._job.get(key)) != json.dumps(earlier.get(key)):
                raise self._in_the_way(f"was begun with another {key}")
        self.source = source or self.source
        self._entries.truncate(kept_entries)
        self._output.truncate(kept_output)

    def _read_job(self, entries: BinaryIO) -> tuple[dict[str, Any], str | None]:
        if not (first := entries.readline()).endswith(b"\n"):
            return {}, None
        try:
            head = json.loads(first)
        except ValueError:
            head = None
        match head:
            case {"format": name, "version": version, "job": dict(job)} if (name, version) == (
                FORMAT,
                VERSION,
            ):
                return job, head.get("source")
            case {"format": name, "version": version} if name == FORMAT:
                raise BatchError(
                    f"{self._own_path} has version {version}, which a later gramserve wrote. Upgrade."
                )
        raise self._in_the_way(f"cannot be resumed, since {self._own_path.name} is damaged")

    def _begin(self) -> None:
        self._output.truncate(0)
        self._entries.truncate(0)
        head = {"format": FORMAT, "version": VERSION, "job": self._job, "source": self.source}
        self._entries.write(json.dumps(head).encode() + b"\n")
        self.write([Line(_HEADER_ROW, self._header)])

    def _count(self, row: int, has_failed: bool) -> None:
        if row != _HEADER_ROW:
            self._is_done += bytes(max(row + 1 - len(self._is_done), 0))
            self._is_done[row] = True
            self.finished += 1
            self.failed += has_failed

    def _in_the_way(self, problem: str) -> BatchError:
        return BatchError(f"{self._path} {problem}. Choose another --output, or delete it to start again.")
