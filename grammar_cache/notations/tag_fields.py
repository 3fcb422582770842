"""Reads the fields of one object in a structural tag, so that none can go unnoticed."""

import json
from collections.abc import Iterator
from typing import TypeVar, cast

from grammar_cache.errors import ConstraintError, join_pointer

MAX_COUNT = 2**31 - 1

T = TypeVar("T")

_KINDS = {str: "a string", bool: "true or false", int: "an integer", list: "a list"}


def tag_error(pointer: str, problem: str) -> ConstraintError:
    return ConstraintError(
        f"The structural tag cannot be used: {pointer or 'it'} {problem}.", "invalid_structural_tag"
    )


class Fields:
    def __init__(self, value: object, pointer: str) -> None:
        if not isinstance(value, dict):
            raise tag_error(pointer, "must be an object")
        self.pointer = pointer
        self._given = {name: held for name, held in value.items() if held is not None}
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def holds(self, name: str, kind: type) -> bool:
        return type(self._given.get(name)) is kind

    def take(self, name: str, kind: type[T], default: T | None = None) -> T:
        """A field with no `default` is required."""
        self._read.add(name)
        value = self._given.get(name, default)
        if value is None:
            raise self.error(name, "is missing")
        if kind is not object and type(value) is not kind:
            raise self.error(name, f"must be {_KINDS[kind]}")
        return cast(T, value)

    def only(self, name: str, supported: object) -> None:
        self._read.add(name)
        if (value := self._given.get(name, supported)) != supported:
            raise self.error(name, f"is {json.dumps(value)[:40]}; only {json.dumps(supported)} is supported")

    def count(self, name: str, least: int = 0) -> int:
        if not least <= (count := self.take(name, int)) <= MAX_COUNT:
            raise self.error(name, f"must be from {least:,} to {MAX_COUNT:,}")
        return count

    def texts(self, name: str) -> tuple[str, ...]:
        texts = tuple(self.take(name, list))
        if not all(isinstance(text, str) for text in texts):
            raise self.error(name, "must be a list of strings")
        return texts

    def markers(self, name: str) -> tuple[str, ...]:
        if "" in (markers := self.texts(name)):
            raise self.error(name, "holds an empty string, which every text contains")
        return markers

    def child(self, name: str) -> "Fields":
        return Fields(self.take(name, object), join_pointer(self.pointer, name))

    def children(self, name: str) -> Iterator["Fields"]:
        for index, value in enumerate(self.take(name, list)):
            yield Fields(value, f"{self.pointer}/{name}/{index}")

    def refuse_unread(self) -> None:
        for name in self._given:
            if name not in self._read:
                raise self.error(name[:100], "is not a known field here")

    def error(self, name: str, problem: str) -> ConstraintError:
        return tag_error(join_pointer(self.pointer, name), problem)
