"""Converts `Tags` to JSON: `<arg_key>days</arg_key><arg_value>2</arg_value>` becomes `{"days": 2}`."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from grammar_cache.arguments.reading import PYTHON_CONSTANTS, Reader, escaped
from grammar_cache.constraint import Tags
from grammar_cache.grammar.nodes import Check
from grammar_cache.regular.dfa import Dfa

_MAY_BE_JSON = re.compile(r"[\[{]|[\w.+-]*\Z")


class Slot(NamedTuple):
    """The values that one parameter may have in one branch of the schema."""

    takes_strings: bool
    other_values: Check | None
    """The check that a value other than a string must pass. None if only strings are allowed."""


class ObjectSlots(NamedTuple):
    declared: Mapping[str, Slot]
    undeclared: tuple[tuple[Dfa, Slot], ...] = ()

    def of(self, key: str) -> list[Slot]:
        if key in self.declared:
            return [self.declared[key]]
        return [slot for keys, slot in self.undeclared if keys.accepts(key)]


@dataclass(frozen=True, eq=False)
class ParameterTypes:
    """Tells strings from other values where the format does not: whether `12` in a tag is 12 or "12"."""

    objects: tuple[ObjectSlots, ...]
    """One for each branch of the tool's schema."""

    def of(self, key: str) -> list[Slot]:
        return [slot for each in self.objects for slot in each.of(key)]

    def branches_differ(self) -> bool:
        """Whether one branch's string could be taken for another branch's number, or the like."""
        declared = {key for each in self.objects for key in each.declared}
        undeclared = [slot for each in self.objects for _, slot in each.undeclared]
        return len(self.objects) > 1 and any(
            len(set(slots)) > 1 and is_ambiguous(slots) for slots in (*map(self.of, declared), undeclared)
        )


def is_ambiguous(slots: list[Slot]) -> bool:
    """Whether the parameter may be a string and may also be another value."""
    return any(slot.takes_strings for slot in slots) and any(slot.other_values for slot in slots)


def as_other_value(text: str, slots: list[Slot]) -> str | None:
    """The JSON for `text` if it spells a valid value other than a string, or else None. Any text is safe."""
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


class TagReader(Reader):
    def __init__(self, tags: Tags, types: ParameterTypes) -> None:
        super().__init__()
        self._tags = tags
        self._types = types
        self._constants = PYTHON_CONSTANTS if tags.python_constants else {}
        self._next: Callable[[], str | None] = self._key
        self._is_first = True
        self._slots: list[Slot] = []
        """The slots of the current parameter."""

    def _step(self) -> str | None:
        return self._next()

    def _key(self) -> str | None:
        tags = self._tags
        if self._unread == tags.closing:
            self._take(len(tags.closing))
            return "{}" if self._is_first else "}"
        if not self._unread.startswith(tags.before_key):
            return None
        if (end := self._unread.find(tags.after_key, len(tags.before_key))) < 0:
            return None
        key = self._take(end + len(tags.after_key))[len(tags.before_key) : end]
        separator, self._is_first = "{" if self._is_first else ", ", False
        self._slots = self._types.of(key)
        self._next = self._by_schema if tags.before_string == tags.before_json else self._by_attribute
        return f'{separator}"{escaped(key)}": '

    def _by_attribute(self) -> str | None:
        for before, is_string in ((self._tags.before_string, True), (self._tags.before_json, False)):
            if self._unread.startswith(before):
                self._take(len(before))
                return self._begin(is_string)
        return None

    def _by_schema(self) -> str | None:
        """Picks the value's type by the schema. An ambiguous value is held back until its text decides."""
        if not is_ambiguous(self._slots):
            return self._begin(is_string=any(slot.takes_strings for slot in self._slots))
        text, is_whole = self._peek_until(self._tags.after_value)
        if not _MAY_BE_JSON.match(text):
            return self._begin(is_string=True)
        if not is_whole:
            return None
        value = as_other_value(self._constants.get(text, text), self._slots)
        return self._begin(is_string=True) if value is None else self._whole(value)

    def _begin(self, is_string: bool) -> str:
        self._next = self._string if is_string else self._json
        return '"' * is_string

    def _string(self) -> str | None:
        text, is_whole = self._take_until(self._tags.after_value)
        if not is_whole:
            return escaped(text) or None
        self._next = self._key
        return f'{escaped(text)}"'

    def _json(self) -> str | None:
        if self._unread.startswith(("[", "{")):
            self._next = self._container
            return ""
        text, is_whole = self._peek_until(self._tags.after_value)
        return self._whole(self._constants.get(text, text)) if is_whole else None

    def _container(self) -> str | None:
        text, is_whole = self._take_until(self._tags.after_value)
        if not is_whole:
            return text or None
        self._next = self._key
        return text

    def _whole(self, value: str) -> str:
        self._take_until(self._tags.after_value)
        self._next = self._key
        return value


def tags_to_json(tags: Tags, types: ParameterTypes, text: str) -> str:
    return TagReader(tags, types).feed(text)


def tag_key_to_json(tags: Tags, text: str) -> str:
    return f'"{escaped(text.removeprefix(tags.before_key).removesuffix(tags.after_key))}"'
