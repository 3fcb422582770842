"""Finds a column by its name, ignoring case and spacing."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence

from gramserve.batch.errors import BatchError

OUR_COLUMNS = ("id", "row", "review", "status", "error")
"""The columns that every flat output table has."""
INPUT = "input."
"""The prefix that an output table gives an input column whose name clashes with an output column."""


def is_our_table(columns: Collection[str]) -> bool:
    return all(name in columns for name in OUR_COLUMNS) and any(name.startswith("answer") for name in columns)


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Case and spacing matter only if two columns differ in nothing else."""
    alike = [column for column in columns if plain(column) == plain(name)]
    matches = [column for column in alike if column == name] or alike
    if matches[1:]:
        raise BatchError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    return matches[0] if matches else None


def find_input_column(name: str, columns: Collection[str]) -> str | None:
    return (find_column(INPUT + name, columns) if is_our_table(columns) else None) or find_column(
        name, columns
    )


def no_column(name: str, columns: Collection[str]) -> BatchError:
    listed = ", ".join(f"{column!r:.40}" for column in list(columns)[:30])
    return BatchError(f"The input has no column {name!r}. Its columns are: {listed or 'none'}.")


def require_columns(wanted: Sequence[str], columns: list[str]) -> dict[str, str]:
    matches = {}
    for name in wanted:
        if (column := find_input_column(name, columns)) is None:
            raise no_column(name, list(filter(None, columns)))
        matches[name] = column
    return matches
