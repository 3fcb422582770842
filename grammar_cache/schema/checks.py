"""The tests that run on a value's text while an answer is decoded."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import identity_of

Term = tuple[int, ...]
"""The subschemas that one value must meet: a `SchemaId` to satisfy, or its complement (`~id`) to violate."""


def meets(validator: Validator, term: Term, value: Any) -> bool:
    return all(validator.verdict(max(part, ~part), value) is (part >= 0) for part in term)


@dataclass(frozen=True)
class Valid:
    validator: Validator
    term: Term
    is_multiple: bool = False
    """Validators see the nearest double, so a multiple may have no digits that the double loses."""

    def passes(self, text: str) -> bool:
        value = json.loads(text)
        if self.is_multiple and Decimal(text) != Decimal(repr(value)):
            return False
        return meets(self.validator, self.term, value)

    def identity(self, text: str) -> None:
        return None


@dataclass(frozen=True)
class Distinct:
    """A key or an item, perhaps after its comma, is unlike the earlier ones."""

    declared_keys: frozenset[str] = frozenset()

    def passes(self, text: str) -> bool:
        return not self.declared_keys or self.identity(text) not in self.declared_keys

    def identity(self, text: str) -> object:
        return identity_of(json.loads(text.removeprefix(",")))
