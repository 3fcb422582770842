"""`unevaluatedProperties` and `unevaluatedItems`, which apply to what the schemas beside them leave alone."""

from grammar_cache.schema.assertions import term_of
from grammar_cache.schema.document import KEY_KEYWORDS, Document, SchemaId
from grammar_cache.schema.shapes import Array, Deferred, KeyRule, Object

_EVALUATORS = {
    "unevaluatedProperties": {*KEY_KEYWORDS, "unevaluatedProperties"},
    "unevaluatedItems": {"prefixItems", "items", "contains", "unevaluatedItems"},
}


def unevaluated(document: Document, schema_id: SchemaId, keyword: str) -> Array | Object:
    """Exact unless a branch decides what is evaluated. Then all count, and a check does the rest."""
    rest = term_of(document.subschemas[schema_id].keywords[keyword])
    origin = Deferred(schema_id, keyword)
    names: dict[str, tuple[int, ...]] = {}
    patterns: dict[str, tuple[int, ...]] = {}
    prefix_length, exact = 0, True
    for number, is_certain in _applied(document, schema_id):
        keywords = document.subschemas[number].keywords
        evaluators = (_EVALUATORS[keyword] & keywords.keys()) - ({keyword} if number == schema_id else set())
        if not document.subschemas[number].contains_evaluates:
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
    return Object((rule,), speaks_of_others=True, deferred=deferred)


def _applied(document: Document, root: SchemaId) -> list[tuple[SchemaId, bool]]:
    """The subschemas that may apply to the same value as `root`, and whether each always does."""
    found = {(root, True): None}
    pending = list(found)
    while pending:
        number, is_certain = pending.pop()
        for keyword, part in document.subschemas[number].in_place():
            entry = (part, is_certain and keyword in ("$ref", "allOf"))
            if keyword != "not" and entry not in found:
                found[entry] = None
                pending.append(entry)
    return list(found)
