"""Shows a model the schema that it must answer in. Masks enforce a schema's shape, but not its meaning."""

import json
from dataclasses import replace
from typing import Literal

from replicas.dialect.message import Message

_HINT = "Answer with JSON that follows this JSON Schema:\n{schema}"

_MAPS_OF_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_HOLD_DATA = {"const", "default", "enum", "examples"}


def with_schema_hint(messages: list[Message], schema: str, when: bool | Literal["auto"]) -> list[Message]:
    """Adds the schema to the last user turn: every template has those, and earlier turns stay cached."""
    if not (_has_descriptions(json.loads(schema)) if when == "auto" else when):
        return messages
    hint = _HINT.format(schema=schema)
    last = max((i for i, message in enumerate(messages) if message.role == "user"), default=None)
    if last is None:
        return [*messages, Message("user", hint)]
    hinted = replace(messages[last], content=f"{messages[last].content}\n\n{hint}")
    return [*messages[:last], hinted, *messages[last + 1 :]]


def _has_descriptions(schema: object) -> bool:
    if isinstance(schema, list):
        return any(map(_has_descriptions, schema))
    if not isinstance(schema, dict):
        return False
    held = (
        list(value.values()) if key in _MAPS_OF_SCHEMAS and isinstance(value, dict) else value
        for key, value in schema.items()
        if key not in _HOLD_DATA
    )
    return bool(schema.get("description")) or any(map(_has_descriptions, held))
