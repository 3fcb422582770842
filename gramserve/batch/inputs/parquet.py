"""Reads a Parquet file, or a folder of parts as Spark, Hive and Ray Data write a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gramserve.batch.columns import require_columns
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.folders import file_names
from gramserve.batch.inputs.rows import Row

_BATCH_ROWS = 256
_TABLE_FORMATS = {"Delta": "_delta_log/*", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/*"}
"""Formats that are refused: only their logs say which parts are current, and old parts hold deleted rows."""


def parquet_parts(path: Path) -> list[Path]:
    """The table's files, or none if `path` is not Parquet.

    Names that start with `_` are skipped, since they are marker files or unfinished parts.
    """
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".parquet" else []
    for table_format, log in _TABLE_FORMATS.items():
        if any(path.glob(log)):
            raise BatchError(f"{path.name} is a {table_format} table. Export it as plain Parquet.")
    names = file_names(path)
    parts = [path / name for name in names if not any(map(_is_marker, name.split("/")))]
    if not parts and any(name.endswith(".parquet") for name in names):
        raise BatchError(f"{path.name} has only unfinished Parquet parts.")
    return parts if all(part.suffix.lower() == ".parquet" for part in parts) else []


def parquet_rows(root: Path, parts: list[Path], wanted: Sequence[str], with_cells: bool) -> Iterator[Row]:
    import pyarrow

    try:
        table = _dataset(root, parts)
        columns = require_columns(wanted, table.schema.names)
        read = table.schema.names if with_cells else list({*columns.values()})
        for number, cells in enumerate(_cells(table, read), start=1):
            yield _decoded(Row(number, number, {name: cells[key] for name, key in columns.items()}, cells))
    except (pyarrow.ArrowException, OverflowError, ValueError) as error:  # Python's dates end at 9999
        raise BatchError(f"{root.name} cannot be read as Parquet: {error}") from None


def _dataset(root: Path, parts: list[Path]) -> Any:
    """A dataset with the union of the parts' columns. A folder such as `year=2025` adds a text column."""
    import pyarrow
    from pyarrow import dataset, parquet

    schema = pyarrow.unify_schemas(list(map(parquet.read_schema, parts)), promote_options="permissive")
    folders = (folder for part in parts for folder in part.relative_to(root).parent.parts if "=" in folder)
    names = dict.fromkeys(folder.partition("=")[0] for folder in folders)
    partitions = pyarrow.schema((name, pyarrow.string()) for name in names if name not in schema.names)
    return dataset.dataset(
        list(map(str, parts)),
        pyarrow.unify_schemas([schema, partitions]),
        "parquet",
        partitioning=dataset.partitioning(partitions, flavor="hive"),
        partition_base_dir=str(root),
    )


def _cells(table: Any, names: list[str]) -> Iterator[dict[str, Any]]:
    """Each part is read on its own, since the dataset's scanner holds a whole row group in memory."""
    from pyarrow import dataset, parquet

    for part in table.get_fragments():
        shared = dict.fromkeys(names) | dataset.get_partition_keys(part.partition_expression)
        with parquet.ParquetFile(part.path, buffer_size=2**20, pre_buffer=False) as file:
            stored = [name for name in names if name in file.schema_arrow.names]
            for batch in file.iter_batches(_BATCH_ROWS, columns=stored, use_threads=False):
                yield from (shared | row for row in batch.to_pylist())


def _is_marker(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def _decoded(row: Row) -> Row:
    """Some writers store text as bytes."""
    try:
        values = {
            name: each.decode() if isinstance(each, bytes) else each for name, each in row.values.items()
        }
    except UnicodeError:
        return row._replace(problem="The row holds bytes that are not UTF-8 text.")
    return row._replace(values=values)
