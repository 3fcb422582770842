"""A simplified tree of a schema's fields and their types, from which a table's columns follow."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from grammar_cache.schema.pointers import target_of
from grammar_cache.schema.repairs import repaired_keywords

Kind = Literal["object", "list", "date", "number", "boolean", "string", "any"]
Steps = tuple[str, ...]
"""The path from an answer's root to one of its values."""

EACH = "*"
"""The step to any item of a list."""
END = "-"
"""The step to the end of a list, as in a JSON pointer."""

_KINDS: dict[str, Kind] = {
    "array": "list",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
    "string": "string",
}
_MAX_SHAPES = 10_000


@dataclass(frozen=True)
class Shape:
    kind: Kind = "any"
    parts: dict[str, "Shape"] = field(default_factory=dict)
    """An object's properties, or a list's items under `EACH`."""
    is_nullable: bool = False

    def at(self, *steps: str) -> "Shape":
        return self.parts.get(steps[0], Shape()).at(*steps[1:]) if steps else self

    def walk(self, steps: Steps = ()) -> Iterator[tuple[Steps, "Shape"]]:
        """Yields this shape and its descendants with their paths, in the schema's order."""
        yield steps, self
        for step, part in self.parts.items():
            yield from part.walk((*steps, step))

    @property
    def has_table(self) -> bool:
        return any(each.kind == "list" and each.at(EACH).kind == "object" for _, each in self.walk())


def shape_of(schema: Any) -> Shape:
    match schema:
        case {"schema": wrapped}:  # OpenAI's `{name, schema}`
            return shape_of(wrapped)
    return _Reader(schema).shape(schema, ("#",))


def steps_of(pointer: str) -> Steps:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def field_of(steps: Steps) -> Steps:
    """Replaces list indices by `EACH`, so that all the items of a list share one path."""
    return tuple(EACH if re.fullmatch("[0-9]+", step) else step for step in steps)


def nearest_ancestor(steps: Steps, known: Container[Steps]) -> Steps | None:
    """The longest prefix of `steps` that is in `known`: the value itself, or its nearest ancestor."""
    return next((steps[:length] for length in range(len(steps), -1, -1) if steps[:length] in known), None)


def name_of(steps: Steps) -> str:
    """The path as a column's name, such as `items[].price`."""
    return "".join("[]" if step == EACH else f".{step}" for step in steps).removeprefix(".")


class _Reader:
    def __init__(self, root: Any) -> None:
        self._root, self._shapes_left = root, _MAX_SHAPES

    def shape(self, schema: Any, followed: tuple[str, ...]) -> Shape:
        """`followed` are the `$ref`s on the path to here, so that a recursive one is not followed twice."""
        self._shapes_left -= 1
        if not isinstance(schema, dict) or self._shapes_left < 0:
            return Shape()
        schema = repaired_keywords(schema)
        branches = [each for key in ("allOf", "anyOf", "oneOf") for each in _listed(schema.get(key))]
        shapes = [self._own(schema, followed), *(self.shape(each, followed) for each in branches)]
        if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
            shapes.append(self.shape(target_of(reference, self._root), (*followed, reference)))
        kinds = {each.kind for each in shapes} - {"any"}
        is_nullable = any(each.is_nullable for each in shapes)
        if len(kinds) != 1:
            return Shape(is_nullable=is_nullable)
        parts = {step: part for each in shapes for step, part in each.parts.items()}
        return Shape(kinds.pop(), parts, is_nullable)

    def _own(self, schema: dict[str, Any], followed: tuple[str, ...]) -> Shape:
        types = list(map(str, _listed(schema.get("type"))))
        is_nullable = "null" in types or None in _listed(schema.get("enum"))
        if isinstance(properties := schema.get("properties"), dict) and properties:
            parts = {key: self.shape(each, followed) for key, each in properties.items()}
            return Shape("object", parts, is_nullable)
        if "items" in schema or "array" in types:
            return Shape("list", {EACH: self.shape(schema.get("items"), followed)}, is_nullable)
        if schema.get("format") == "date":
            return Shape("date", is_nullable=is_nullable)
        kinds = {_KINDS.get(each, "any") for each in types if each != "null"}
        return Shape(kinds.pop() if len(kinds) == 1 else "any", is_nullable=is_nullable)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
