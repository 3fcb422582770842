"""Converts a journal of version 1, which held only checksums and left the answers in the output."""

import csv
import fcntl
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import BinaryIO

from gramserve.batch.answers import Answer, as_json
from gramserve.batch.errors import output_conflict
from gramserve.batch.inputs.folders import FILE, file_names
from gramserve.batch.inputs.source import Source
from gramserve.batch.journal import FORMAT, Journal, damaged, in_use, journal_path, later_version
from gramserve.batch.openai_batch import answer_of_line
from gramserve.batch.output_file import content_of, expecting, has_content
from gramserve.batch.snapshot import Snapshot
from gramserve.transport.servers import Json

_UNSET = dict.fromkeys(("schema", "--system", "--examples", "--quantization", "--dtype"))
_NO_LONGER_BINDING = ("input", "encoding", "id column", "--max-tokens", "--fields")


def convert(output: Path, source: Source, snapshot: Snapshot) -> None:
    """Converts the output's journal in place. A missing or newer journal is left alone."""
    if not (path := journal_path(output)).exists():
        return
    with path.open("rb") as entries:
        if entries.peek()[:1] != b"{":
            return
        try:
            fcntl.flock(entries, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use(output) from None
        (converted := path.with_name(f".{path.name}.partial")).unlink(missing_ok=True)
        try:
            with closing(Journal(output, converted)) as journal:
                if has_content(output):
                    _copy(entries, output, source, snapshot, journal)
            converted.replace(path)
        finally:
            converted.unlink(missing_ok=True)


def _copy(entries: BinaryIO, output: Path, source: Source, snapshot: Snapshot, journal: Journal) -> None:
    head = _head(entries.readline(), output)
    job = head["job"]
    if job["input"] != _digest(source):
        raise output_conflict(output, "was begun by an earlier release with another input")
    keys = dict(zip(_numbers(source), (entry.key for entry in snapshot), strict=False))
    with output.open("rb") as file:
        lines = _lines(entries, file, output)
        _, header = next(lines, (0, b""))
        answers = ((keys[row], _answer(line, header, job)) for row, line in lines if row in keys)
        journal.write(answers, job=_UNSET | {key: job[key] for key in job if key not in _NO_LONGER_BINDING})
        journal.write(output=expecting(content_of(file)), input=source.path.name, source=head.get("source"))


def _head(line: bytes, output: Path) -> Json:
    try:
        head: Json = json.loads(line)
    except ValueError:
        raise damaged(output) from None
    match head:
        case {"format": name, "version": 1, "job": {"input": _}} if name == FORMAT:
            return head
        case {"format": name, "version": version} if name == FORMAT:
            raise later_version(journal_path(output), version)
    raise damaged(output)


def _digest(source: Source) -> str:
    whole = hashlib.sha256()
    for name in file_names(source.path) if source.path.is_dir() else [""]:
        with (source.path / name).open("rb") as file:
            whole.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _numbers(source: Source) -> Iterator[int]:
    """Each row's number in version 1, which also counted a folder's clutter and unfinished Parquet parts."""
    numbers = count(1)
    if not source.path.is_dir():
        yield from numbers
    elif not source.parquet_parts:
        by_name = dict(zip(file_names(source.path), numbers, strict=False))
        yield from (by_name[row.values[FILE]] for row in source.rows([FILE]))
    else:
        from pyarrow.parquet import read_metadata

        current = set(source.parquet_parts)
        for part in (source.path / name for name in file_names(source.path)):
            rows = 0 if part.name.startswith("_") else read_metadata(part).num_rows
            part_numbers = [next(numbers) for _ in range(rows)]
            yield from part_numbers if part in current else ()


def _lines(entries: BinaryIO, file: BinaryIO, output: Path) -> Iterator[tuple[int, bytes]]:
    """Yields the output's lines with their row numbers, the header first.

    Version 1 wrote a journal entry before its line, so the last line may be incomplete.
    """
    ending = b"\r\n" if output.suffix.lower() == ".csv" else b"\n"
    for entry in (each for each in entries if each.endswith(b"\n")):
        try:
            row, size, checksum, _ = map(int, entry.split())
        except ValueError:
            raise damaged(output) from None
        if len(line := file.read(size)) < size and not line.endswith(ending):
            return
        if zlib.crc32(line) != checksum:
            raise output_conflict(output, "has been changed since the job wrote it")
        yield row, line
    if file.read(1):
        raise output_conflict(output, "has been added to since the job wrote it")


def _answer(line: bytes, header: bytes, job: Json) -> Answer:
    if "schema" not in job:
        return answer_of_line(json.loads(line))
    if header:
        [row] = csv.DictReader(io.StringIO((header + line).decode(), newline=""))
        text, fields = row["answer"].removeprefix("'") or None, json.loads(row.get("fields") or "null")
    else:
        row = json.loads(line)
        text, fields = as_json(Answer("", line.decode()).value["answer"]), row.get("fields")
    if row["status"] == "error":
        return Answer.failure(row["error"])
    return Answer(row["status"], text, None, fields, job.get("--max-tokens"))
