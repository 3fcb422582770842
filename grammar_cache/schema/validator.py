"""Validates values against any part of a document, with jsonschema-rs and three keywords of our own.

Validators differ on whether draft 4's integers include 1.0, and a pattern may run out of steps. A value
whose verdict hangs on such a dispute counts as neither valid nor invalid, so it is never generated.
"""

import json
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import jsonschema_rs

from grammar_cache.errors import schema_error
from grammar_cache.regular.determinize import matches_of
from grammar_cache.regular.dfa import Dfa
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.rust import in_rust_syntax
from grammar_cache.schema.document import Document, SchemaId, Subschema, map_subschemas

MAX_BACKTRACKING_STEPS = 100_000

_ENGINE = jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKING_STEPS, syntax="engine")
_OUR_KEYWORDS = {"pattern": "x-pattern", "multipleOf": "x-multipleOf"}
_NO_POINT = "x-noPoint"
_Automata = dict[str, Dfa | None]


class Validator:
    def __init__(self, document: Document) -> None:
        definitions = {str(number): _exported(each) for number, each in enumerate(document.subschemas)}
        # Each subschema is also a property of the whole, so that one compiled validator serves them all.
        properties = {name: _reference(name) for name in definitions}
        patterns = (each.keywords["pattern"] for each in document.subschemas if "pattern" in each.keywords)
        automata = {pattern: matches_of(pattern) for pattern in patterns}
        self.__setstate__((json.dumps({"$defs": definitions, "properties": properties}), automata))

    def verdict(self, schema_id: SchemaId, value: Any) -> bool | None:
        """Whether `value` is valid, or None if validators differ."""
        wrapped, dispute = {str(schema_id): value}, self._dispute
        dispute.has_arisen = dispute.takes_second_view = False
        first = self._compiled.is_valid(wrapped)
        dispute.takes_second_view = True
        return None if dispute.has_arisen and self._compiled.is_valid(wrapped) != first else first

    def __getstate__(self) -> tuple[str, _Automata]:
        return self._state

    def __setstate__(self, state: tuple[str, _Automata]) -> None:
        schema, automata = self._state = state
        self._dispute = _Dispute()
        keywords: dict[str, Any] = {
            _OUR_KEYWORDS["pattern"]: partial(_Pattern, self._dispute, automata),
            _OUR_KEYWORDS["multipleOf"]: _MultipleOf,
            _NO_POINT: partial(_NoPoint, self._dispute),
        }
        self._compiled = jsonschema_rs.Draft202012Validator(
            json.loads(schema), validate_formats=True, pattern_options=_ENGINE, keywords=keywords
        )


@dataclass
class _Dispute:
    has_arisen: bool = False
    takes_second_view: bool = False

    def require(self, first_view: bool, second_view: bool) -> None:
        self.has_arisen |= first_view != second_view
        if not (second_view if self.takes_second_view else first_view):
            raise ValueError


class _MultipleOf:
    """Divides the decimals that were written, not the doubles nearest to them."""

    def __init__(self, _schema: Any, step: int | float, _path: Any) -> None:
        self._step = Fraction(str(step))

    def validate(self, value: Any) -> None:
        if type(value) in (int, float, Decimal) and Fraction(str(value)) % self._step:
            raise ValueError


class _NoPoint:
    def __init__(self, dispute: _Dispute, _schema: Any, _value: Any, _path: Any) -> None:
        self._dispute = dispute

    def validate(self, value: Any) -> None:
        self._dispute.require(True, not (isinstance(value, float) and value.is_integer()))


class _Pattern:
    """Runs in linear time wherever the pattern has an automaton."""

    def __init__(self, dispute: _Dispute, automata: _Automata, _schema: Any, source: str, _path: Any) -> None:
        self._dispute = dispute
        self._matcher = automata[source] or _backtracker(source)

    def validate(self, value: Any) -> None:
        if not isinstance(value, str):
            return
        if isinstance(self._matcher, Dfa):
            surely = perhaps = self._matcher.accepts(value)
        else:
            error = next(self._matcher.iter_errors(value), None)
            surely = error is None
            perhaps = error is None or not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern)
        self._dispute.require(surely, perhaps)


@lru_cache(maxsize=256)
def _backtracker(source: str) -> jsonschema_rs.Draft202012Validator:
    schema = {"pattern": in_rust_syntax(read_pattern(source))}
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=_ENGINE)


def _reference(schema_id: SchemaId | str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{schema_id}"}


def _exported(subschema: Subschema) -> dict[str, Any] | bool:
    if subschema.keywords.get("type") == []:
        return False
    exported: dict[str, Any] = {}
    for keyword, value in map_subschemas(subschema.keywords, _reference).items():
        match keyword:
            case "$ref":
                value = value["$ref"]
            case "pattern" if not matches_of(value):
                _require_runnable(subschema.pointer, keyword, value)
            case "patternProperties":
                for source in value:
                    _require_runnable(subschema.pointer, keyword, source)
                # The empty groups keep apart two patterns that are spelled out alike.
                value = {
                    in_rust_syntax(read_pattern(source)) + "(?:)" * number: held
                    for number, (source, held) in enumerate(value.items())
                }
            case "required":
                value = list(dict.fromkeys(value))
            case "dependentRequired":
                value = {name: list(dict.fromkeys(names)) for name, names in value.items()}
        exported[_OUR_KEYWORDS.get(keyword, keyword)] = value
    types = exported.get("type", ())
    if subschema.integers_have_no_point and "integer" in types and "number" not in types:
        exported[_NO_POINT] = True
    if "contains" in exported and not subschema.contains_evaluates:
        # Nothing under `not` counts as evaluated.
        hidden = {
            key: exported.pop(key) for key in ("contains", "minContains", "maxContains") if key in exported
        }
        exported["allOf"] = [*exported.get("allOf", ()), {"not": {"not": hidden}}]
    return exported


def _require_runnable(pointer: str, keyword: str, source: str) -> None:
    try:
        _backtracker(source)
    except ValueError:
        remedy = "Lower its counts, or simplify its lookbehinds"
        raise schema_error(pointer, keyword, "is too complex", remedy, "constraint_too_complex") from None
