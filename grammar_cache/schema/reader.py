"""Reads the caller's schema, each part by the rules of its own draft, into a `Document`."""

import json
import math
from collections import Counter, deque
from difflib import get_close_matches
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from referencing import Registry
from referencing.exceptions import Unresolvable

from grammar_cache.errors import ConstraintError, join_pointer, schema_error
from grammar_cache.schema.document import (
    ALWAYS,
    HOLDS_LIST,
    HOLDS_MAP,
    HOLDS_ONE,
    NEVER,
    Document,
    SchemaId,
    Subschema,
)
from grammar_cache.schema.drafts import ASSERTIONS, METADATA, UNDECLARED, Draft, draft_of
from grammar_cache.schema.formats import FORMATS
from grammar_cache.schema.keywords import COUNTS, require_well_formed

if TYPE_CHECKING:
    from referencing._core import Resolver

MAX_SCHEMA_BYTES = 2 * 1024 * 1024
MAX_NESTING = 128
MAX_COMPOSITION_DEPTH = 100
MAX_COUNT = 2**53

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NEEDS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_BY_FOLDED_NAME = {keyword.lower(): keyword for keyword in sorted(ASSERTIONS)}
# `referencing` trusts its input, so a malformed schema surfaces as whichever of these it trips.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


def read_schema(text: str) -> Document:
    document = _Reader(_parse(text)).read()
    _require_well_founded(document)
    return document


def _parse(text: str) -> Any:
    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"the number {literal[:20]} is beyond the range of a double")
        return number

    def whole(literal: str) -> int:
        finite(literal)
        return int(literal)

    try:
        schema = json.loads(text, parse_float=finite, parse_constant=finite, parse_int=whole)
        size = len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")).encode())
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"The schema is not usable JSON: {error}.", "invalid_schema") from None
    if size > MAX_SCHEMA_BYTES:
        raise ConstraintError(
            f"The schema has {size:,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}.", "constraint_too_large"
        )
    if not isinstance(schema, dict | bool):
        raise ConstraintError("A schema must be a JSON object or a boolean.", "invalid_schema")
    return schema


class _Reader:
    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._document = Document([Subschema(""), Subschema("", {"not": ALWAYS})], ALWAYS, [])
        self._ids: dict[int, SchemaId] = {}
        self._unread: deque[tuple[Subschema, dict[str, Any], Resolver[Any]]] = deque()
        self._places: dict[int, tuple[str, Draft]] = {}
        self._dynamic_anchors: Counter[str] = Counter()
        self._survey(schema, "", UNDECLARED, 0)

    def _survey(self, value: Any, pointer: str, draft: Draft, depth: int) -> None:
        """Finds the pointer and draft of every object, since a reference may lead to any of them."""
        if depth > MAX_NESTING:
            message = f"The schema nests deeper than the limit of {MAX_NESTING} at {pointer[:200]}."
            raise ConstraintError(message, "constraint_too_large")
        if isinstance(value, dict):
            draft = draft_of(value, pointer, draft)
            self._places[id(value)] = (pointer, draft)
            if isinstance(anchor := value.get("$dynamicAnchor"), str):
                self._dynamic_anchors[anchor] += 1
            self._dynamic_anchors[""] += value.get("$recursiveAnchor") is True
        for step, inner in value.items() if isinstance(value, dict) else enumerate(_as_list(value)):
            if isinstance(inner, dict | list):
                self._survey(inner, join_pointer(pointer, step), draft, depth + 1)

    def read(self) -> Document:
        draft = self._places.get(id(self._schema), ("", UNDECLARED))[1]
        try:
            resource = draft.specification.create_resource(self._schema)
            resolver = Registry[Any]().resolver_with_root(resource)
        except _MALFORMED:
            raise schema_error("", "$id", "is malformed", "Make it a URI") from None
        self._document.root = self._identify(self._schema, resolver)
        while self._unread:
            self._read_one(*self._unread.popleft())
        return self._document

    def _identify(self, schema: Any, resolver: "Resolver[Any]") -> SchemaId:
        if isinstance(schema, bool):
            return ALWAYS if schema else NEVER
        if id(schema) not in self._ids:
            self._ids[id(schema)] = len(self._document.subschemas)
            self._document.subschemas.append(Subschema(self._places[id(schema)][0]))
            self._unread.append((self._document.subschemas[-1], schema, resolver))
        return self._ids[id(schema)]

    def _enter(self, schema: Any, resolver: "Resolver[Any]") -> SchemaId:
        if isinstance(schema, dict):
            pointer, draft = self._places[id(schema)]
            try:
                resolver = resolver.in_subresource(draft.specification.create_resource(schema))
            except _MALFORMED:
                raise schema_error(pointer, "$id", "is malformed", "Make it a URI") from None
        return self._identify(schema, resolver)

    def _read_one(self, subschema: Subschema, schema: dict[str, Any], resolver: "Resolver[Any]") -> None:
        draft = self._places[id(schema)][1]
        asserted = {}
        for keyword, value in schema.items():
            if keyword in METADATA:
                continue
            if reason := _why_idle(keyword, schema, draft):
                self._document.notes.append(subschema.note(keyword, "annotation", reason))
            else:
                require_well_formed(subschema.pointer, keyword, value)
                asserted[keyword] = value
        if isinstance(asserted.get("items"), list) and (
            "prefixItems" in asserted or not draft.has_array_items
        ):
            raise schema_error(
                subschema.pointer, "items", "is a list", "In 2020-12, list them in 'prefixItems'"
            )

        targets = []
        for keyword, value in self._modernised(asserted, subschema).items():
            if keyword in _REFERENCES:
                targets.append(self._resolve(subschema.pointer, keyword, value, resolver))
                subschema.keywords["$ref"] = targets[0]
            elif keyword in HOLDS_ONE:
                subschema.keywords[keyword] = self._enter(value, resolver)
            elif keyword in HOLDS_LIST:
                subschema.keywords[keyword] = [self._enter(each, resolver) for each in value]
            elif keyword in HOLDS_MAP:
                subschema.keywords[keyword] = {
                    name: self._enter(each, resolver) for name, each in value.items()
                }
            else:
                subschema.keywords[keyword] = min(int(value), MAX_COUNT) if keyword in COUNTS else value
        if targets[1:]:
            subschema.keywords["allOf"] = subschema.keywords.get("allOf", []) + targets[1:]

    def _modernised(self, keywords: dict[str, Any], subschema: Subschema) -> dict[str, Any]:
        if "type" in keywords:
            types = _as_list(keywords["type"]) if isinstance(keywords["type"], list) else [keywords["type"]]
            keywords["type"] = list(dict.fromkeys(types + ["null"] * keywords.get("nullable", False)))
        if keywords.pop("nullable", False) and _may_refuse_null(keywords):
            detail = "It adds null to 'type', as OpenAPI says. The keywords beside it must allow null too."
            self._document.notes.append(subschema.note("nullable", "narrowed", detail))
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(keywords.get(exclusive), bool) and keywords.pop(exclusive) and bound in keywords:
                keywords[exclusive] = keywords.pop(bound)
        if isinstance(keywords.get("items"), list):
            subschema.spellings |= {"prefixItems": "items", "items": "additionalItems"}
            keywords["prefixItems"] = keywords.pop("items") or [keywords.get("additionalItems", True)]
            if "additionalItems" in keywords:
                keywords["items"] = keywords.pop("additionalItems")
        for name, dependency in keywords.pop("dependencies", {}).items():
            modern = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
            if name in keywords.setdefault(modern, {}):
                problem = f"repeats '{name}' of '{modern}'"
                raise schema_error(subschema.pointer, "dependencies", problem, "Keep one of the two")
            subschema.spellings[modern] = "dependencies"
            keywords[modern][name] = dependency
        return keywords

    def _resolve(self, pointer: str, keyword: str, reference: str, resolver: "Resolver[Any]") -> SchemaId:
        try:
            resolved = resolver.lookup(reference)
        except (Unresolvable, *_MALFORMED):
            remedy = "Point it at a part of this schema. Other documents are never fetched: copy them in"
            raise schema_error(pointer, keyword, f"leads nowhere ({reference[:200]!r})", remedy) from None
        target = resolved.contents
        if not isinstance(target, dict | bool):
            raise schema_error(
                pointer, keyword, "leads to something that is no schema", "Correct the reference"
            )
        anchor = reference.partition("#")[2]
        if keyword != "$ref" and self._dynamic_anchors[anchor] > 1 and _has_dynamic_anchor(target, anchor):
            # The outermost anchor wins, so only one at the root gives the same target by every path.
            if not _has_dynamic_anchor(self._schema, anchor):
                problem = "has a target that depends on the path taken to it"
                raise schema_error(pointer, keyword, problem, "Use '$ref'", "unsupported_schema")
            target = self._schema
        return self._identify(target, resolved.resolver)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _has_dynamic_anchor(schema: Any, anchor: str) -> bool:
    if not isinstance(schema, dict):
        return False
    return schema.get("$dynamicAnchor") == anchor if anchor else schema.get("$recursiveAnchor") is True


def _may_refuse_null(keywords: dict[str, Any]) -> bool:
    others = {"const", "$ref", "allOf", "anyOf", "oneOf"}
    return None not in keywords.get("enum", [None]) or not others.isdisjoint(keywords)


def _why_idle(keyword: str, schema: dict[str, Any], draft: Draft) -> str | None:
    """Why a keyword asserts nothing here, or None if it does."""
    value = schema[keyword]
    if keyword not in ASSERTIONS:
        return f"It asserts nothing.{_hint(keyword)}"
    if keyword not in draft.assertions:
        return f"It is not part of {draft.name}. Remove '$schema' to have it enforced."
    if draft.ignores_ref_siblings and "$ref" in schema and keyword != "$ref":
        return f"In {draft.name}, keywords beside '$ref' are ignored. Join them with 'allOf'."
    if keyword in _NEEDS and _NEEDS[keyword] not in schema:
        return f"It asserts nothing without '{_NEEDS[keyword]}'."
    if keyword == "additionalItems" and not isinstance(schema.get("items"), list):
        return "It asserts nothing unless 'items' is a list."
    if keyword == "format" and isinstance(value, str) and value not in FORMATS:
        meant = get_close_matches(value[:40].lower(), FORMATS, 1, 0.85)
        return "This format is not a standard one." + "".join(f" Did you mean '{name}'?" for name in meant)
    return None


@lru_cache(maxsize=1024)
def _hint(keyword: str) -> str:
    meant = get_close_matches(keyword[:40].lower().replace("_", ""), _BY_FOLDED_NAME, 1, 0.85)
    return "".join(f" Did you mean '{_BY_FOLDED_NAME[name]}'?" for name in meant)


def _require_well_founded(document: Document) -> None:
    """A value's schemas may not include themselves, and may be stacked only so high."""
    subschemas = document.subschemas
    parts = {number: [part for _, part in each.in_place()] for number, each in enumerate(subschemas)}
    heights: dict[SchemaId, int] = {}
    try:
        for number in TopologicalSorter(parts).static_order():
            heights[number] = 1 + max((heights[part] for part in parts[number]), default=0)
            if heights[number] > MAX_COMPOSITION_DEPTH:
                keyword, _ = max(subschemas[number].in_place(), key=lambda part: heights[part[1]])
                problem = f"starts a chain of schemas longer than the limit of {MAX_COMPOSITION_DEPTH}"
                remedy = "Refer to the last one directly"
                raise schema_error(
                    subschemas[number].pointer, keyword, problem, remedy, "constraint_too_large"
                )
    except CycleError as error:
        looping = next(
            subschemas[number] for number in error.args[1] if "$ref" in subschemas[number].keywords
        )
        remedy = "Recurse only inside 'properties' or 'items'"
        raise schema_error(
            looping.pointer, "$ref", "leads back to itself for the same value", remedy
        ) from None
