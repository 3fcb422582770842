"""Widens what authors mean more widely than they write it."""

from typing import Any

from grammar_cache.errors import join_pointer
from grammar_cache.schema.document import HOLDS_SUBSCHEMAS, IN_PLACE, Document, SchemaId, Subschema
from grammar_cache.schema.values import compact, with_points

_MAY_REFUSE_NULL = frozenset({"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if"})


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
    """Empty unless the schema is a list of integers, or a union of such lists, and says no more."""
    listed: list[Any] = []
    for number in sorted(document.reached([schema_id], through=("$ref", "allOf", "anyOf"))):
        keywords = document.subschemas[number].keywords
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
    for number, subschema in enumerate(list(document.subschemas)):
        keywords, pointer = subschema.keywords, subschema.pointer
        if not keywords.pop("nullable", False):
            continue
        if not _MAY_REFUSE_NULL.isdisjoint(keywords):
            branches = [document.add(subschema), document.add(Subschema(pointer, {"type": ["null"]}))]
            document.subschemas[number] = Subschema(pointer, {"anyOf": branches}, {"anyOf": "nullable"})
        elif "null" not in keywords.get("type", ["null"]):
            keywords["type"] = [*keywords["type"], "null"]


def free_empty_objects(document: Document, is_signature: bool) -> None:
    """`properties: {}` is a free-form object, but at the root of a tool's signature means no parameters."""
    subschemas = document.subschemas
    empty = {
        number
        for number, each in enumerate(subschemas)
        if each.keywords.get("properties") == {} and not each.keywords.get("patternProperties")
    }
    if empty and is_signature:
        nesting = HOLDS_SUBSCHEMAS.difference(IN_PLACE)
        inner = (part for each in subschemas for _, part in each.held(nesting))
        empty &= document.reached(inner, through=IN_PLACE)
    for number in empty:
        del subschemas[number].keywords["properties"]


def allow_points(document: Document) -> None:
    """The constant 1 is also 1.0, which may be written either way until `type: integer` says otherwise."""
    for subschema in document.subschemas:
        for keyword in ("const", "enum"):
            if keyword in subschema.keywords and not subschema.integers_have_no_point:
                subschema.keywords[keyword] = with_points(subschema.keywords[keyword])
