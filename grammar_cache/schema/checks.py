"""The tests that run on a value's text while an answer is decoded."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import identity_of

Term = tuple[int, ...]
"""The subschemas that one value must meet: a `SchemaId` to satisfy, or its complement (`~id`) to violate."""

ToJson = Callable[[str], str]
"""Turns a value's text into JSON. It is pickled with the grammar. For a text that is JSON, it is `str`."""


def meets(validator: Validator, term: Term, value: Any) -> bool:
    return all(validator.verdict(max(part, ~part), value) is (part >= 0) for part in term)


def readings_of(text: str) -> list[Any]:
    """A number with more digits than a double holds must pass both as written and as most read it."""
    rounded, written = json.loads(text), json.loads(text, parse_float=_unrounded)
    return [rounded] if repr(written) == repr(rounded) else [rounded, written]


def _unrounded(literal: str) -> float | Decimal:
    double, decimal = float(literal), Decimal(literal)
    return double if Decimal(repr(double)) == decimal else decimal


@dataclass(frozen=True)
class Valid:
    validator: Validator
    term: Term
    to_json: ToJson = str

    def passes(self, text: str) -> bool:
        return all(meets(self.validator, self.term, value) for value in readings_of(self.to_json(text)))

    def identity(self, text: str) -> None:
        return None


@dataclass(frozen=True)
class Distinct:
    """A key or an item, perhaps after its comma, is unlike the earlier ones."""

    to_json: ToJson
    declared_keys: frozenset[str] = frozenset()

    def passes(self, text: str) -> bool:
        return not self.declared_keys or self.identity(text) not in self.declared_keys

    def identity(self, text: str) -> object:
        return identity_of(json.loads(self.to_json(text).removeprefix(",")))
