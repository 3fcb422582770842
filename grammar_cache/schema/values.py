"""JSON values, as JSON Schema compares them."""

import json
from collections.abc import Hashable
from decimal import Decimal
from typing import Any


def identity_of(value: Any) -> Hashable:
    """A hashable key for JSON equality: 1 equals 1.0 but not true, and the order of keys is ignored."""
    if isinstance(value, dict):
        return frozenset((key, identity_of(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(map(identity_of, value))
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return b"null" if value is None else value


def plainest(value: Any) -> Any:
    """Turns a whole float such as 2.0 into an integer, in the range where doubles are exact."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def with_points(value: Any) -> Any:
    """The reverse of `plainest`, at every depth."""
    if isinstance(value, dict):
        return {key: with_points(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(with_points, value))
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def is_exact_double(number: int | float) -> bool:
    """Whether a double holds the decimal exactly, as for 0.25 but not for 0.1."""
    return Decimal(number) == Decimal(repr(number))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
