"""Checks: tests for what the grammar cannot enforce, run on a value's text as soon as it is decoded.

A check sees only a complete value. So none of a checked array or object is streamed until it closes, and an
ending may have to replace all of it with its example (`examples.py`).
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from grammar_cache.schema.document import Term
from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import identity_of

ToJson = Callable[[str], str]
"""Converts a value's text to JSON, and is `str` if it is JSON already. Pickled with the grammar."""


def meets(validator: Validator, term: Term, value: Any) -> bool:
    """Whether `value` meets every part of `term`. A disputed value (`evaluator.py`) meets none."""
    return all(validator.verdict(max(part, ~part), value) is (part >= 0) for part in term)


def readings_of(text: str) -> list[Any]:
    """Parses JSON with doubles and, where those round a number, with decimals too. Both must be valid."""
    rounded, written = json.loads(text), json.loads(text, parse_float=_unrounded)
    return [rounded] if repr(written) == repr(rounded) else [rounded, written]


def _unrounded(literal: str) -> float | Decimal:
    double, decimal = float(literal), Decimal(literal)
    return double if Decimal(repr(double)) == decimal else decimal


@dataclass(frozen=True)
class Valid:
    """Checks that a value meets `term`."""

    validator: Validator
    term: Term
    to_json: ToJson = str

    def passes(self, text: str) -> bool:
        return all(meets(self.validator, self.term, value) for value in readings_of(self.to_json(text)))

    def identity(self, text: str) -> None:
        return None


@dataclass(frozen=True)
class Distinct:
    """Checks that a key or an item differs from the earlier ones. The text may start with its comma."""

    to_json: ToJson
    declared_keys: frozenset[str] = frozenset()

    def passes(self, text: str) -> bool:
        return not self.declared_keys or self.identity(text) not in self.declared_keys

    def identity(self, text: str) -> object:
        return identity_of(json.loads(self.to_json(text).removeprefix(",")))
