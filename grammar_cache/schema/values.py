"""JSON values, as JSON Schema compares them."""

import json
from collections.abc import Hashable
from decimal import Decimal
from typing import Any


def identity_of(value: Any) -> Hashable:
    """Equal for equal values: 1 is 1.0 but not true, and the order of keys plays no part."""
    if isinstance(value, dict):
        return frozenset((key, identity_of(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(map(identity_of, value))
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return b"null" if value is None else value


def plainest(value: Any) -> Any:
    """2.0 is also 2, where no reader can tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def with_points(value: Any) -> Any:
    """The reverse of `plainest`, at every depth."""
    if isinstance(value, dict):
        return {key: with_points(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(with_points, value))
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def is_exact_double(number: int | float) -> bool:
    """True of 0.25, but not of 0.1, which a double only comes near."""
    return Decimal(number) == Decimal(repr(number))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
