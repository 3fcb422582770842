"""The tests that run on a value's text while an answer is decoded."""

import json
from dataclasses import dataclass
from typing import Any

from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import identity_of

Term = tuple[int, ...]
"""The subschemas that one value must meet: a `SchemaId` to satisfy, or its complement (`~id`) to violate."""


def meets(validator: Validator, term: Term, value: Any) -> bool:
    return all(
        validator.accepts(part, value) if part >= 0 else not validator.accepts(~part, value) for part in term
    )


@dataclass(frozen=True)
class Valid:
    validator: Validator
    term: Term
    steps: tuple[float, ...] = ()
    """Most validators test a fractional `multipleOf` by dividing doubles, so a number must pass that too."""

    def holds_for(self, value: Any) -> bool:
        return all((value / step).is_integer() for step in self.steps) and meets(
            self.validator, self.term, value
        )

    def passes(self, text: str) -> bool:
        return self.holds_for(json.loads(text))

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
