"""Splits a schema into the lists and single values that windows fill separately.

A window sees a part of the document, so it is asked under a looser schema: any single value may be null, and
any list may be empty. A list's items keep their own schema.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from deployments.wire.body import Json
from grammar_cache.schema.keywords import UNDECLARED, draft_of
from grammar_cache.schema.pointers import target_of
from grammar_cache.schema.repairs import repaired_keywords

_MAX_DEPTH = 8
_MAX_PARTS = 1000
_WHOLE = "whole"
_NULL = {"type": "null"}
_ANNOTATIONS = {
    "title",
    "description",
    "default",
    "examples",
    "$comment",
    "$schema",
    "$id",
    "$defs",
    "definitions",
    "defs",
}


@dataclass(frozen=True, kw_only=True)
class Node:
    """A part of the schema. A plain `Node` is a single value, which is merged whole."""

    schema: Any
    is_nullable: bool = False
    description: str = ""

    def asked(self) -> Json:
        return {"anyOf": [self.schema, _NULL]}

    def as_asked(self, value: Any) -> Any:
        """Converts an example's value to the form that a window would give."""
        return value


@dataclass(frozen=True, kw_only=True)
class ArrayNode(Node):
    """An array. `schema` is the schema of one item.

    Windows are not given the array's own keywords. `merging.py` applies those that have a field here, and any
    other is only validated on the merged value.
    """

    least: int = 0
    most: int | None = None
    is_unique: bool = False
    is_table: bool = False
    """Whether the items are objects."""

    def asked(self) -> Json:
        return {"type": "array", "items": self.schema}

    def as_asked(self, value: Any) -> Any:
        return value or []


@dataclass(frozen=True, kw_only=True)
class ObjectNode(Node):
    parts: dict[str, Node] = field(default_factory=dict)
    required: frozenset[str] = frozenset()

    def asked(self) -> Json:
        properties = {key: part.asked() | _described(part) for key, part in self.parts.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def as_asked(self, value: Any) -> Any:
        given = value if isinstance(value, dict) else {}
        return {key: part.as_asked(given.get(key)) for key, part in self.parts.items()}


class Outline:
    """A schema split into nodes. The compiler pool must have accepted the schema already."""

    def __init__(self, schema: Any) -> None:
        # The window's schema holds the caller's as a definition, so each `$ref` is rewritten to point there.
        self._home = "definitions" if isinstance(schema, dict) and "definitions" in schema else "$defs"
        self._draft = draft_of(schema, UNDECLARED) if isinstance(schema, dict) else UNDECLARED
        self._declaration = (
            {"$schema": schema["$schema"]} if isinstance(schema, dict) and "$schema" in schema else {}
        )
        whole = (
            {k: v for k, v in schema.items() if k not in ("$id", "id", "$schema")}
            if isinstance(schema, dict)
            else schema
        )
        self._definitions = {self._home: {_WHOLE: self._moved(whole)}}
        self._parts_left = _MAX_PARTS
        self.root = self._part(self._definitions[self._home][_WHOLE], 0)
        self.key = (
            None
            if isinstance(self.root, ObjectNode)
            else "items"
            if isinstance(self.root, ArrayNode)
            else "value"
        )
        """The key that wraps a root which is not an object, since models write objects best.

        Otherwise None.
        """
        self._asked = ObjectNode(schema=None, parts={self.key: self.root}) if self.key else self.root

    @property
    def window_schema(self) -> Json:
        return self._declaration | self._asked.asked() | _described(self._asked) | self._definitions

    @property
    def has_table(self) -> bool:
        return _has_table(self.root)

    def as_asked(self, value: Any) -> Any:
        return self._asked.as_asked({self.key: value} if self.key else value)

    def _moved(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(self._moved, schema))
        if not isinstance(schema, dict):
            return schema
        moved = {key: self._moved(value) for key, value in schema.items()}
        for keyword, value in schema.items():
            is_pointer = isinstance(value, str) and (value == "#" or value.startswith("#/"))
            if is_pointer and "$ref" in repaired_keywords({keyword: value}, self._draft):
                moved[keyword] = f"#/{self._home}/{_WHOLE}{value[1:]}"
        return moved

    def _part(self, schema: Any, depth: int) -> Node:
        """A subschema that cannot safely be split, such as a union of objects, is a single value."""
        self._parts_left -= 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._parts_left < 0:
            return Node(schema=schema)
        schema = repaired_keywords(schema, self._draft)
        part = self._split(schema, depth)
        types, description = schema.get("type"), schema.get("description")
        lists_null = None in (schema.get("enum") or ()) or (isinstance(types, list) and "null" in types)
        if type(part) is Node:
            part = replace(part, schema={key: schema[key] for key in schema if key != "description"})
        return replace(
            part,
            is_nullable=part.is_nullable or lists_null or types == "null" or schema.get("nullable") is True,
            description=description if isinstance(description, str) else part.description,
        )

    def _split(self, schema: Json, depth: int) -> Node:
        asserted = schema.keys() - _ANNOTATIONS
        branches = schema.get("anyOf") or schema.get("oneOf") or []
        others = [each for each in branches if not self._is_null(each)]
        if asserted == {"$ref"}:
            return self._part(target_of(schema["$ref"], self._definitions), depth + 1)
        if asserted in ({"anyOf"}, {"oneOf"}) and len(others) < len(branches):
            inner = self._part(others[0], depth + 1) if len(others) == 1 else Node(schema=schema)
            return replace(inner, is_nullable=True)
        if asserted & {"$ref", "anyOf", "oneOf", "enum", "const", "prefixItems"}:
            return Node(schema=schema)
        is_array = schema.get("type") in ("array", ["array"])
        if isinstance(items := schema.get("items", {} if is_array else None), dict):
            return ArrayNode(
                schema=items,
                least=int(schema.get("minItems", 0)),
                most=int(schema["maxItems"]) if "maxItems" in schema else None,
                is_unique=schema.get("uniqueItems") is True,
                is_table=isinstance(self._part(items, depth + 1), ObjectNode),
            )
        return self._group(schema, depth)

    def _is_null(self, schema: Any) -> bool:
        keywords = repaired_keywords(schema, self._draft) if isinstance(schema, dict) else {}
        return keywords.get("type") in ("null", ["null"])

    def _group(self, schema: Json, depth: int) -> Node:
        bases = [self._part(each, depth + 1) for each in schema.get("allOf", ())]
        groups = [each for each in bases if isinstance(each, ObjectNode)]
        own = {
            key: self._part(each, depth + 1)
            for key, each in _map(schema.get("properties")).items()
            if each is not False
        }
        parts = [pair for each in (*(group.parts for group in groups), own) for pair in each.items()]
        if not parts or len(groups) < len(bases) or len(dict(parts)) < len(parts):
            return Node(schema=schema)
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        return ObjectNode(
            schema=schema,
            parts=dict(parts),
            required=frozenset(required).union(*(each.required for each in groups)),
        )


def _has_table(part: Node) -> bool:
    return (
        any(map(_has_table, part.parts.values()))
        if isinstance(part, ObjectNode)
        else isinstance(part, ArrayNode) and part.is_table
    )


def _described(part: Node) -> Json:
    return {"description": part.description} if part.description else {}


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
