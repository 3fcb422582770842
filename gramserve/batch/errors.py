"""What stops a batch job."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager


class BatchError(Exception):
    """Its message names the cause, and what to do."""


def in_the_way(output: object, problem: str) -> BatchError:
    return BatchError(f"{output} {problem}. Choose another --output, or delete it to start again.")


@contextmanager
def naming(file: object) -> Iterator[None]:
    """A write that fails, as on a full disk, does not say to which file."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if getattr(error, "filename", None):
            raise
        raise BatchError(f"{file} cannot be written: {getattr(error, 'strerror', None) or error}.") from None
