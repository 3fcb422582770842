"""Translates one keyword into shapes: the values that it allows, and the values that it refuses.

Keywords that combine subschemas, such as `allOf` and `not`, are in `algebra.py`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from grammar_cache.schema.document import ALWAYS, KEY_KEYWORDS, NEVER, Document, SchemaId, term_of
from grammar_cache.schema.numbers import is_place_value
from grammar_cache.schema.shapes import (
    LITERALS,
    Array,
    Bound,
    Constants,
    Deferred,
    KeyRule,
    Number,
    Object,
    Shape,
    String,
    TextRule,
)

_BOUNDS = {
    "minimum": ("low", False),
    "exclusiveMinimum": ("low", True),
    "maximum": ("high", False),
    "exclusiveMaximum": ("high", True),
}


_EVALUATING_KEYWORDS = {
    "unevaluatedProperties": {*KEY_KEYWORDS, "unevaluatedProperties"},
    "unevaluatedItems": {"prefixItems", "items", "contains", "unevaluatedItems"},
}


def lacking(key: str) -> Object:
    """The objects that do not have `key`."""
    return Object((KeyRule({key: (NEVER,)}),))


def of_types(types: list[str]) -> list[Shape]:
    shapes: dict[str, Shape] = {
        "object": Object(),
        "array": Array(),
        "string": String(),
        "number": Number(),
        "integer": Number(integer=True),
        "boolean": Constants.of([True, False]),
        "null": Constants.of([None]),
    }
    return [shapes[name] for name in types if name != "integer" or "number" not in types]


def allowed_by(keyword: str, keywords: dict[str, Any], schema_id: SchemaId) -> Shape | None:
    """The shape that a keyword requires of the one JSON type that it applies to. Other types pass.

    None means that the keyword constrains nothing, so a keyword without a case here is not enforced.
    """
    value = keywords[keyword]
    origin = Deferred(schema_id, keyword)
    match keyword:
        case _ if keyword in _BOUNDS:
            side, exclusive = _BOUNDS[keyword]
            return (
                Number(low=Bound(value, exclusive)) if side == "low" else Number(high=Bound(value, exclusive))
            )
        case "multipleOf":
            deferred = () if is_place_value(value) else (origin,)
            return Number(integer=value % 1 == 0, steps=(value,), deferred=deferred)
        case "minLength":
            return String(min=value)
        case "maxLength":
            return String(max=value)
        case "pattern" | "format":
            return String(rules=(TextRule(keyword, value, origin),))
        case "prefixItems" | "items":
            prefix = tuple(map(term_of, keywords.get("prefixItems", ())))
            return Array(prefix, term_of(keywords.get("items", ALWAYS)))
        case "minItems":
            return Array(min=value)
        case "maxItems":
            return Array(max=value)
        case "uniqueItems" if value:
            return Array(unique=origin)
        case "contains" if keywords.get("minContains", 1) or "maxContains" in keywords:
            least = keywords.get("minContains", 1)
            return Array(min=least, contains=((term_of(value), least),), deferred=(origin,))
        case "properties" | "patternProperties" | "additionalProperties":
            return _object_of(keywords, schema_id)
        case "required":
            return Object(required=tuple(dict.fromkeys(value)))
        case "propertyNames":
            return Object(names=term_of(value))
        case "minProperties":
            return Object(min=value, counted_by=(origin,))
        case "maxProperties":
            return Object(max=value, counted_by=(origin,))
    return None


def _object_of(keywords: dict[str, Any], schema_id: SchemaId) -> Object:
    named = {name: term_of(each) for name, each in keywords.get("properties", {}).items()}
    patterns = tuple(
        (pattern, term_of(each)) for pattern, each in keywords.get("patternProperties", {}).items()
    )
    others = term_of(keywords.get("additionalProperties", ALWAYS))
    return Object(
        (KeyRule(named, patterns, others, Deferred(schema_id, "patternProperties")),),
        listed=tuple(named) if "properties" in keywords else None,
        has_rule_for_others="additionalProperties" in keywords,
    )


def refused_by(keyword: str, keywords: dict[str, Any], schema_id: SchemaId) -> Iterator[Shape]:
    """The shapes of the values that fail a keyword, for `not`, `if` and `oneOf`.

    Where no shape is exact, a wider shape of the right type defers the keyword to a check.
    """
    value = keywords[keyword]
    origin = Deferred(~schema_id, keyword)
    match keyword:
        case "type":
            yield from of_types([name for name in ("object", "array", "string") if name not in value])
            if "number" not in value:
                yield Number(deferred=(origin,) * ("integer" in value))
            yield LITERALS
        case "enum" | "const":
            yield from _other_than(value if keyword == "enum" else [value], origin)
        case _ if keyword in _BOUNDS:
            side, exclusive = _BOUNDS[keyword]
            beyond = Bound(value, not exclusive)
            yield Number(high=beyond) if side == "low" else Number(low=beyond)
        case "multipleOf":
            yield Number(deferred=(origin,))
        case "minLength" | "minItems" | "minProperties" if value:
            yield _counted(keyword, 0, value - 1, origin)
        case "maxLength" | "maxItems" | "maxProperties":
            yield _counted(keyword, value + 1, None, origin)
        case "pattern" | "format":
            yield String(rules=(TextRule(keyword, value, origin),))
        case "prefixItems":
            for index, each in enumerate(value):
                yield Array(((),) * index + ((~each,),), min=index + 1)
        case "items" if value != ALWAYS:
            least = len(keywords.get("prefixItems", ())) + 1
            yield Array(min=least, contains=(((~value,), least),), deferred=(origin,) * (value != NEVER))
        case "contains" if keywords.get("minContains", 1) == 1 and "maxContains" not in keywords:
            yield Array(items=(~value,))
        case "contains" | "uniqueItems" | "unevaluatedItems" if value is not False:
            yield Array(deferred=(origin,))
        case "properties":
            for name, each in value.items():
                yield Object((KeyRule({name: (~each,)}),), required=(name,))
        case "required":
            yield from map(lacking, value)
        case "dependentRequired":
            for name, needed in value.items():
                yield from (Object(lacking(other).rules, required=(name,)) for other in needed)
        case "patternProperties" | "additionalProperties" | "propertyNames" | "unevaluatedProperties" if (
            value
        ):
            yield Object(min=1, deferred=(origin,))


def _counted(keyword: str, least: int, most: int | None, origin: Deferred) -> Shape:
    if keyword.endswith("Properties"):
        return Object(min=least, max=most, counted_by=(origin,))
    return String(least, most) if keyword.endswith("Length") else Array(min=least, max=most)


def _other_than(values: list[Any], origin: Deferred) -> Iterator[Shape]:
    types = set(map(type, values))
    yield Object(deferred=(origin,) * (dict in types))
    yield Array(deferred=(origin,) * (list in types))
    texts = frozenset(value for value in values if isinstance(value, str))
    yield String(rules=(TextRule("texts", texts, origin),) * bool(texts))
    holes = [
        Bound(number, True) for number in sorted({each for each in values if type(each) in (int, float)})
    ]
    yield from (Number(low=low, high=high) for low, high in pairwise([None, *holes, None]))
    yield LITERALS


def unevaluated(document: Document, schema_id: SchemaId, keyword: str) -> Array | Object:
    """The shape for `unevaluatedProperties` or `unevaluatedItems`.

    The shape is exact unless a branch decides what is evaluated. Then whatever any branch evaluates counts as
    evaluated, and the keyword is deferred to a check.
    """
    rest = term_of(document.subschemas[schema_id].keywords[keyword])
    origin = Deferred(schema_id, keyword)
    names: dict[str, tuple[int, ...]] = {}
    patterns: dict[str, tuple[int, ...]] = {}
    prefix_length, exact = 0, True
    for inner_id, is_certain in _applied(document, schema_id):
        keywords = document.subschemas[inner_id].keywords
        evaluators = (_EVALUATING_KEYWORDS[keyword] & keywords.keys()) - (
            {keyword} if inner_id == schema_id else set()
        )
        if not document.subschemas[inner_id].contains_evaluates:
            evaluators -= {"contains"}
        exact = exact and (not evaluators or (is_certain and "contains" not in evaluators))
        if evaluators - {"properties", "patternProperties", "prefixItems"}:
            rest = ()
        names |= dict.fromkeys(keywords.get("properties", ()), ())
        patterns |= dict.fromkeys(keywords.get("patternProperties", ()), ())
        prefix_length = max(prefix_length, len(keywords.get("prefixItems", ())))
    deferred = () if exact else (origin,)
    if keyword == "unevaluatedItems":
        return Array(((),) * prefix_length, rest, deferred=deferred)
    rule = KeyRule(names, tuple(patterns.items()), rest, origin)
    return Object((rule,), has_rule_for_others=True, deferred=deferred)


def _applied(document: Document, root: SchemaId) -> list[tuple[SchemaId, bool]]:
    """The subschemas that may apply to the same value as `root`, and whether each always does."""
    found = {(root, True): None}
    pending = list(found)
    while pending:
        inner_id, is_certain = pending.pop()
        for keyword, part in document.subschemas[inner_id].in_place():
            entry = (part, is_certain and keyword in ("$ref", "allOf"))
            if keyword != "not" and entry not in found:
                found[entry] = None
                pending.append(entry)
    return list(found)
