"""Reads the labelled rows that `--examples` shows the model."""

from typing import Any

from gramserve.batch.answers import as_json, as_text
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import DocumentFile
from gramserve.batch.inputs.source import Source
from gramserve.batch.prompt import Example
from gramserve.batch.shapes import EACH, Shape
from gramserve.evaluation.labels import read_labels

MAX_EXAMPLES = 32


def read_examples(source: Source, columns: list[str], shape: Shape, expected: str | None) -> list[Example]:
    examples = []
    for row, value in read_labels(source.rows(columns), shape, expected, columns).rows:
        if row.problem or any(isinstance(each, DocumentFile) for each in row.values.values()):
            problem = row.problem or "An example must be text, not a PDF or a picture."
            raise BatchError(f"Row {row.number} of {source.path.name} is no example. {problem}")
        examples.append(
            Example({name: as_text(row.values[name]) for name in columns}, as_json(_as_written(value, shape)))
        )
    if len(examples) > MAX_EXAMPLES:
        raise BatchError(f"{source.path.name} has {len(examples)} examples. Give at most {MAX_EXAMPLES}.")
    return examples


def _as_written(value: Any, shape: Shape) -> Any:
    """The label as a model would write it: keys in the schema's order, and null only where allowed."""
    if shape.kind == "list" and (value is not None or not shape.is_nullable):
        return [_as_written(each, shape.at(EACH)) for each in value or ()]
    if shape.kind == "object" and isinstance(value, dict):
        written = {key: _as_written(value.get(key), part) for key, part in shape.parts.items()}
        return {key: each for key, each in written.items() if each is not None or shape.at(key).is_nullable}
    return value
