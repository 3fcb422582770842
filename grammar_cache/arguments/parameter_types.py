"""Tells strings from other values where a format does not: whether `12` in a tag means 12 or "12"."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from grammar_cache.grammar.nodes import Check
from grammar_cache.regular.dfa import Dfa


class Slot(NamedTuple):
    """What one key of one object may hold."""

    takes_strings: bool
    other_values: Check | None
    """What a value that is no string must pass. None if there are only strings."""


class ObjectSlots(NamedTuple):
    declared: Mapping[str, Slot]
    undeclared: tuple[tuple[Dfa, Slot], ...] = ()

    def of(self, key: str) -> list[Slot]:
        if key in self.declared:
            return [self.declared[key]]
        return [slot for keys, slot in self.undeclared if keys.accepts(key)]


@dataclass(frozen=True, eq=False)
class ParameterTypes:
    objects: tuple[ObjectSlots, ...]
    """One for each branch of the tool's schema."""

    def of(self, key: str) -> list[Slot]:
        return [slot for each in self.objects for slot in each.of(key)]

    def branches_differ(self) -> bool:
        """Whether one branch's string could be taken for another branch's number, or the like."""
        declared = {key for each in self.objects for key in each.declared}
        undeclared = [slot for each in self.objects for _, slot in each.undeclared]
        return len(self.objects) > 1 and any(
            len(set(slots)) > 1 and is_either(slots) for slots in (*map(self.of, declared), undeclared)
        )


def is_either(slots: list[Slot]) -> bool:
    return any(slot.takes_strings for slot in slots) and any(slot.other_values for slot in slots)


def as_other_value(text: str, slots: list[Slot]) -> str | None:
    """The JSON of the value that `text` spells, if that is valid and no string. It may be any text."""
    try:
        value = json.loads(text)
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        written.encode()  # it may hold half a surrogate pair
        checks = (slot.other_values for slot in slots if slot.other_values)
        return (
            written if not isinstance(value, str) and any(each.passes(written) for each in checks) else None
        )
    except (ValueError, OverflowError, RecursionError):
        return None
