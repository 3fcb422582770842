"""A schema in normal form: a flat list of 2020-12 subschemas, with every reference resolved to an index."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grammar_cache.compiled import How, Note
from grammar_cache.errors import join_pointer

SchemaId = int
ALWAYS: SchemaId = 0
NEVER: SchemaId = 1

Term = tuple[int, ...]
"""The subschemas that one value must meet: a `SchemaId` to satisfy, or its complement (`~id`) to violate."""

# How each keyword that holds subschemas holds them. In a document they are `SchemaId`s.
HOLDS_ONE = frozenset(
    {"$ref", "not", "if", "then", "else", "items", "contains", "unevaluatedItems"}
    | {"additionalProperties", "propertyNames", "unevaluatedProperties"}
)
HOLDS_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
HOLDS_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})
HOLDS_SUBSCHEMAS = HOLDS_ONE | HOLDS_LIST | HOLDS_MAP

KEY_KEYWORDS = ("properties", "patternProperties", "additionalProperties")
IN_PLACE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")


class Discriminator(NamedTuple):
    """The key that tells apart the branches of `oneOf` or, without one, of `anyOf`."""

    key: str
    names: tuple[SchemaId, ...]
    """For each branch, a subschema of what the key may hold."""


@dataclass
class Subschema:
    pointer: str
    keywords: dict[str, Any] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    """The caller's name for each keyword that was renamed. Notes and errors use that name."""
    contains_evaluates: bool = True
    """Whether items that match `contains` count as evaluated, as they do from 2020-12 on."""
    integers_have_no_point: bool = False
    """Whether 1.0 fails `type: integer`, as in draft 4."""
    discriminator: Discriminator | None = None

    def note(self, keyword: str, how: How, detail: str) -> Note:
        keyword = self.spellings.get(keyword, keyword)
        return Note(join_pointer(self.pointer, keyword), keyword, how, detail)

    def in_place(self) -> Iterator[tuple[str, SchemaId]]:
        """The subschemas that apply to the same value as this one, each with its keyword."""
        return self.held(IN_PLACE)

    def held(self, keywords: Iterable[str]) -> Iterator[tuple[str, SchemaId]]:
        """The subschemas directly under any of `keywords`, each with its keyword."""
        for keyword in keywords:
            if keyword in self.keywords:
                held = self.keywords[keyword]
                ids = [held] if keyword in HOLDS_ONE else held if keyword in HOLDS_LIST else held.values()
                yield from ((keyword, schema_id) for schema_id in ids)


@dataclass
class Document:
    subschemas: list[Subschema]
    root: SchemaId
    notes: list[Note]
    has_quotes: bool = False
    escaped_references: dict[str, str] = field(default_factory=dict)
    """The corrected form of each `$ref` that lacked its escapes, by the pointer of its subschema."""
    integer_keys: dict[str, list[str]] = field(default_factory=dict)
    """The string keys that replace each `propertyNames` of integers, by the pointer of its subschema."""

    def add(self, subschema: Subschema) -> SchemaId:
        self.subschemas.append(subschema)
        return len(self.subschemas) - 1

    def reached(self, starts: Iterable[SchemaId], through: Collection[str]) -> set[SchemaId]:
        """`starts`, and every subschema that can be reached from them by the keywords `through`."""
        found = set(starts)
        pending = list(found)
        while pending:
            new = {part for _, part in self.subschemas[pending.pop()].held(through)} - found
            found |= new
            pending += new
        return found

    def patterns(self) -> list[str]:
        return [each.keywords["pattern"] for each in self.subschemas if "pattern" in each.keywords]

    def subschema_of(self, part: int) -> Subschema:
        """`part` is a `SchemaId` or its complement."""
        return self.subschemas[max(part, ~part)]


def term_of(schema_id: SchemaId) -> Term:
    return () if schema_id == ALWAYS else (schema_id,)


def map_subschemas(keywords: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy of `keywords`, with `change` applied to each subschema that they hold."""

    def changed(keyword: str, held: Any) -> Any:
        if keyword in HOLDS_LIST:
            return list(map(change, held))
        if keyword in HOLDS_MAP:
            return {name: change(each) for name, each in held.items()}
        return change(held) if keyword in HOLDS_ONE else held

    return {keyword: changed(keyword, held) for keyword, held in keywords.items()}
