"""Passes that normalise a `Document` after it is read. `read_schema` runs them in order.

Some widen a keyword to what its authors mean by it, such as `nullable` and `properties: {}`.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from grammar_cache.errors import join_pointer, schema_error
from grammar_cache.schema.document import (
    ALWAYS,
    HOLDS_SUBSCHEMAS,
    IN_PLACE,
    Document,
    SchemaId,
    Subschema,
    map_subschemas,
)
from grammar_cache.schema.values import compact, with_points

MAX_COMPOSITION_DEPTH = 100


_MAY_REFUSE_NULL = frozenset({"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if"})


def require_well_founded(document: Document) -> None:
    """Refuses a cycle of subschemas that apply to one value, and a chain of them that is too long."""
    subschemas = document.subschemas
    parts = {schema_id: [part for _, part in each.in_place()] for schema_id, each in enumerate(subschemas)}
    try:
        order = list(TopologicalSorter(parts).static_order())
    except CycleError as error:
        loop = (subschemas[schema_id] for schema_id in error.args[1])
        pointer = next(each.pointer for each in loop if "$ref" in each.keywords)
        remedy = "Recurse only inside 'properties' or 'items'"
        raise schema_error(pointer, "$ref", "leads back to itself for the same value", remedy) from None
    heights: dict[SchemaId, int] = {}
    for schema_id in order:
        heights[schema_id] = 1 + max((heights[part] for part in parts[schema_id]), default=0)
        if heights[schema_id] > MAX_COMPOSITION_DEPTH:
            keyword, _ = max(subschemas[schema_id].in_place(), key=lambda part: heights[part[1]])
            problem = f"starts a chain of schemas longer than the limit of {MAX_COMPOSITION_DEPTH}"
            remedy = "Refer to the last one directly"
            raise schema_error(
                subschemas[schema_id].pointer, keyword, problem, remedy, "constraint_too_large"
            )


def bypass_aliases(document: Document) -> None:
    """Replaces each lone `$ref` by its target, so that a definition is expanded once for all its uses."""

    def target(schema_id: SchemaId) -> SchemaId:
        while (keywords := document.subschemas[schema_id].keywords).keys() == {"$ref"}:
            schema_id = keywords["$ref"]
        return schema_id if keywords else ALWAYS

    for subschema in document.subschemas:
        subschema.keywords = map_subschemas(subschema.keywords, target)
    document.root = target(document.root)


def spell_integer_keys(document: Document) -> None:
    """Keys are strings, so a `propertyNames` that lists integers means their decimal digits."""
    for subschema in list(document.subschemas):
        keywords, pointer = subschema.keywords, subschema.pointer
        if "propertyNames" in keywords and (integers := _integers_of(document, keywords["propertyNames"])):
            keys = document.integer_keys[pointer] = list(map(str, integers))
            # The enum itself stays as it is, since values may refer to it too.
            names = Subschema(join_pointer(pointer, "propertyNames"), {"enum": keys})
            keywords["propertyNames"] = document.add(names)
            detail = f"Keys are strings, so its integers are read as {compact(keys)[:200]}."
            document.notes.append(subschema.note("propertyNames", "interpreted", detail))


def _integers_of(document: Document, schema_id: SchemaId) -> list[int]:
    """The integers that the subschema enumerates. Empty if it allows or requires anything else."""
    listed: list[Any] = []
    for inner_id in sorted(document.reached([schema_id], through=("$ref", "allOf", "anyOf"))):
        keywords = document.subschemas[inner_id].keywords
        if {"integer", "number"}.isdisjoint(keywords.get("type", ["integer"])):
            return []
        match [(keyword, value) for keyword, value in keywords.items() if keyword != "type"]:
            case [("enum", values)]:
                listed += values
            case [("const", value)]:
                listed.append(value)
            case [("$ref" | "anyOf", _)] | [("allOf", [_])]:
                continue
            case _:
                return []
    return list(dict.fromkeys(listed)) if all(type(each) is int for each in listed) else []


def allow_nulls(document: Document) -> None:
    """`nullable` allows null, whatever the keywords beside it say."""
    for schema_id, subschema in enumerate(list(document.subschemas)):
        keywords, pointer = subschema.keywords, subschema.pointer
        if not keywords.pop("nullable", False):
            continue
        if not _MAY_REFUSE_NULL.isdisjoint(keywords):
            branches = [document.add(subschema), document.add(Subschema(pointer, {"type": ["null"]}))]
            document.subschemas[schema_id] = Subschema(pointer, {"anyOf": branches}, {"anyOf": "nullable"})
        elif "null" not in keywords.get("type", ["null"]):
            keywords["type"] = [*keywords["type"], "null"]


def open_empty_objects(document: Document, is_signature: bool) -> None:
    """`properties: {}` is a free-form object, but at the root of a tool's signature means no parameters."""
    subschemas = document.subschemas
    empty = {
        schema_id
        for schema_id, each in enumerate(subschemas)
        if each.keywords.get("properties") == {} and not each.keywords.get("patternProperties")
    }
    if empty and is_signature:
        nesting = HOLDS_SUBSCHEMAS.difference(IN_PLACE)
        inner = (part for each in subschemas for _, part in each.held(nesting))
        empty &= document.reached(inner, through=IN_PLACE)
    for schema_id in empty:
        del subschemas[schema_id].keywords["properties"]


def allow_points(document: Document) -> None:
    """Stores integer constants as floats, so that both 1 and 1.0 may be written unless `type` is integer."""
    for subschema in document.subschemas:
        for keyword in ("const", "enum"):
            if keyword in subschema.keywords and not subschema.integers_have_no_point:
                subschema.keywords[keyword] = with_points(subschema.keywords[keyword])
