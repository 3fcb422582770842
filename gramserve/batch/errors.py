"""The errors that stop a batch job."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager


class BatchError(Exception):
    """An error whose message tells the user the cause and what to do."""


def output_conflict(output: object, problem: str) -> BatchError:
    return BatchError(f"{output} {problem}. Choose another --output, or delete it to start again.")


@contextmanager
def naming_file(file: object) -> Iterator[None]:
    """Adds the file's name to a write error that lacks it, such as that of a full disk."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if getattr(error, "filename", None):
            raise
        raise BatchError(f"{file} cannot be written: {getattr(error, 'strerror', None) or error}.") from None
