"""Validates values against any subschema of a `Document`, for checks and for the search for examples."""

from typing import Any

import jsonschema_rs

from grammar_cache.errors import schema_error
from grammar_cache.regular.determinize import matches_of
from grammar_cache.schema.document import Document, SchemaId, Subschema, map_subschemas
from grammar_cache.schema.evaluator import (
    LONG_LIST,
    MAX_BACKTRACKING_STEPS,
    NO_POINT,
    TRY_KEYS,
    Evaluator,
    backtracker,
    may_backtrack,
    with_rust_keys,
    with_time_check,
)


class Validator:
    def __init__(self, document: Document) -> None:
        definitions = {str(schema_id): _exported(each) for schema_id, each in enumerate(document.subschemas)}
        # Each subschema is also a property of the whole, so that one compiled validator serves them all.
        properties = {name: _reference(name) for name in definitions}
        self._evaluator = Evaluator(
            {"$defs": definitions, "properties": properties}, jsonschema_rs.Draft202012, document.patterns()
        )

    def verdict(self, schema_id: SchemaId, value: Any) -> bool | None:
        """Whether `value` is valid, or None if validators differ."""
        return self._evaluator.verdict({str(schema_id): value})


def _reference(schema_id: SchemaId | str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{schema_id}"}


def _exported(subschema: Subschema) -> dict[str, Any] | bool:
    """The subschema as 2020-12 JSON for jsonschema-rs, with our custom keywords added."""
    if subschema.keywords.get("type") == []:
        return False
    exported: dict[str, Any] = {}
    slow_keys: list[str] = []
    for keyword, value in map_subschemas(subschema.keywords, _reference).items():
        match keyword:
            case "$ref":
                value = value["$ref"]
            case "pattern" if not matches_of(value):
                _require_runnable(subschema.pointer, keyword, value)
            case "patternProperties":
                for source in value:
                    _require_runnable(subschema.pointer, keyword, source)
                slow_keys = list(filter(may_backtrack, value))
                value = with_rust_keys(value)
        exported[keyword] = value
    types = exported.get("type", ())
    if subschema.integers_have_no_point and "integer" in types and "number" not in types:
        exported[NO_POINT] = True
    if "contains" in exported and not subschema.contains_evaluates:
        # Double negation keeps the assertion, but stops the items from counting as evaluated.
        hidden = {
            key: exported.pop(key) for key in ("contains", "minContains", "maxContains") if key in exported
        }
        exported["allOf"] = [*exported.get("allOf", ()), {"not": {"not": hidden}}]
    if slow_keys or len(exported.get("patternProperties", ())) > LONG_LIST:
        # jsonschema-rs matches keys before a sibling `allOf`, so nest them to put the time check first.
        return {"allOf": [{TRY_KEYS: slow_keys}, with_time_check(exported)]}
    return with_time_check(exported)


def _require_runnable(pointer: str, keyword: str, source: str) -> None:
    try:
        backtracker(source, MAX_BACKTRACKING_STEPS)
    except ValueError:
        remedy = "Lower its counts, or simplify its lookbehinds"
        raise schema_error(pointer, keyword, "is too complex", remedy, "constraint_too_complex") from None
