"""The kinds of answer that the client takes: any type that pydantic knows, or a JSON Schema."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from gramserve.servers import Json


class Format(NamedTuple):
    response_format: Json
    read: Callable[[str], Any]
    """Parses the answer's text."""


def format_of(kind: Any) -> Format:
    if isinstance(kind, dict):
        # This form accepts a bare schema, or one wrapped in OpenAI's `{name, schema}`.
        return Format({"type": "json_schema", "json_schema": kind}, json.loads)
    # Pydantic would take a string for the name of a type.
    if isinstance(kind, str | list | BaseModel):
        raise TypeError("The kind of answer is a type, such as Model or list[Model], or a schema in a dict.")
    if isinstance(kind, type) and issubclass(kind, BaseModel):  # it may override these two methods
        return Format({"type": "json_schema", "schema": kind.model_json_schema()}, kind.model_validate_json)
    adapter = TypeAdapter(kind)
    return Format({"type": "json_schema", "schema": adapter.json_schema()}, adapter.validate_json)
