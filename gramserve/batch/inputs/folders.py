"""Reads a folder as a row for each file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from gramserve.batch.columns import require_columns
from gramserve.batch.inputs.rows import DocumentFile, Row
from gramserve.transport.documents import PAGED, PICTURES

FILE, TEXT = "file", "text"
"""The columns of a folder."""

_CLUTTER = re.compile(
    r"(?:eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|~\$.*|.*:zone\.identifier", re.IGNORECASE
)
"""What Windows, macOS and Office leave beside a user's files."""
_BINARY = re.compile(r"[\x00-\x06]")


def folder_rows(folder: Path, wanted: Sequence[str], encoding: str) -> Iterator[Row]:
    columns = require_columns(wanted, [FILE, TEXT])
    names = (name for name in file_names(folder) if not any(map(_CLUTTER.fullmatch, name.split("/"))))
    for number, name in enumerate(names, start=1):
        content, problem = content_of(folder, name, encoding)
        values = {key: name if column == FILE else content for key, column in columns.items()}
        cells = {FILE: name, TEXT: content if isinstance(content, str) else None}
        yield Row(number, number, values, cells, problem)


def content_of(folder: Path, name: str, encoding: str) -> tuple[str | DocumentFile, str | None]:
    """Returns the file's text or `DocumentFile`, and an error message if it cannot be read."""
    if (relative := PurePosixPath(name)).is_absolute() or ".." in relative.parts:
        return "", f"The file {name!r} is not inside {folder}."
    try:
        if relative.suffix.lower() in (*PAGED, *PICTURES):
            return DocumentFile.at(folder / name), None
        text = (folder / name).read_text(encoding)
    except OSError as error:
        return "", f"The file {name!r} cannot be read: {error.strerror}."
    except ValueError:
        return "", f"The file {not_text(encoding)}"
    return ("", f"The file {not_text(encoding)}") if _BINARY.search(text) else (text, None)


def not_text(encoding: str) -> str:
    name = encoding.removesuffix("-sig")
    return f"is not {name} text. Name its encoding, as in --encoding cp1252 or utf-16."


def file_names(folder: Path) -> list[str]:
    """The sorted relative paths of the files at any depth, except hidden ones."""
    return sorted(file.relative_to(folder).as_posix() for file in _files_in(folder))


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows symlinks, but not those that form a cycle."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            if path.name.startswith("."):
                continue
            if path.is_dir():
                yield from _files_in(path, (*above, real))
            elif path.is_file():
                yield path
