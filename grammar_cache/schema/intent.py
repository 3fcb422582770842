"""Widens what authors mean more widely than they write it."""

from grammar_cache.schema.document import HOLDS_SUBSCHEMAS, IN_PLACE, Document, Subschema
from grammar_cache.schema.values import with_points

_MAY_REFUSE_NULL = frozenset({"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if"})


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
