"""Judges answers independently: nothing here shares code with the server."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

from jsonschema import Draft202012Validator, ValidationError, validators
from regress import Regex, RegressError

_USERS_OF_PATTERNS = ("jsonschema._keywords", "jsonschema._legacy_keywords", "jsonschema._utils")


def is_valid(text: str, schema: dict[str, Any] | bool) -> bool:
    """Whether `text` is strict JSON that `schema` accepts, with formats, decimal steps and `nullable`."""
    try:
        value = _parse(text)
    except ValueError:
        return False
    judge = _judge_of(validators.validator_for(schema, default=Draft202012Validator))
    if isinstance(schema, dict):
        # On meeting `$schema` again through a `$ref`, jsonschema would go back to its own class.
        schema = {keyword: argument for keyword, argument in schema.items() if keyword != "$schema"}
    with _ecmascript_patterns():
        return bool(judge(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).is_valid(value))


@cache
def _judge_of(draft: Any) -> Any:
    keywords = draft.VALIDATORS | {"multipleOf": _multiple_of}
    keywords = {name: partial(_unless_nullable, keyword) for name, keyword in keywords.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


class _Written(float):
    """A float that keeps its literal, so that `multipleOf` can be checked exactly."""

    def __init__(self, literal: str) -> None:
        self.literal = literal


def _multiple_of(validator: Any, step: float, instance: Any, _parent: Any) -> Iterator[ValidationError]:
    if validator.is_type(instance, "number"):
        exact = Decimal(instance.literal) if isinstance(instance, _Written) else instance
        # Dividing a number that underflows a double would take too long.
        if (exact and not instance) or Fraction(exact) % Fraction(str(step)):
            yield ValidationError(f"{exact} is not a multiple of {step}")


def _unless_nullable(
    keyword: Any, validator: Any, argument: Any, instance: Any, parent: Any
) -> Iterator[ValidationError]:
    if instance is not None or parent.get("nullable") is not True:
        yield from keyword(validator, argument, instance, parent) or ()


@contextmanager
def _ecmascript_patterns() -> Iterator[None]:
    """jsonschema has no setting for its regex engine, and four keywords call Python's."""
    engine = SimpleNamespace(search=lambda pattern, text: _regex(pattern).find(text) is not None)
    with ExitStack() as patches:
        for module in _USERS_OF_PATTERNS:
            patches.enter_context(patch(f"{module}.re", engine))
        yield


@lru_cache(maxsize=4096)
def _regex(pattern: str) -> Regex:
    try:
        return Regex(pattern, "u")
    except RegressError:  # the flag forbids needless escapes, which real patterns are full of
        return Regex(pattern)


def fields_right(text: str, expected: Any) -> float:
    """The share of the expected value's leaves that the answer has in the same place; 0 for broken JSON."""
    try:
        answered = set(leaves(_parse(text)))
    except ValueError:
        return 0.0
    wanted = set(leaves(expected))
    return len(wanted & answered) / len(wanted)


def leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, dict | list) and value:
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, step))
    elif isinstance(value, dict | list | bool):
        yield path, type(value), bool(value)  # in Python, True equals 1
    else:
        yield path, value


def _parse(text: str) -> Any:
    value = json.loads(
        text,
        parse_float=lambda literal: _Written(_within_doubles(literal)),
        parse_int=lambda literal: int(_within_doubles(literal)),
        parse_constant=_refuse_constant,
        object_pairs_hook=_without_duplicates,
    )
    json.dumps(value, ensure_ascii=False).encode()  # a lone surrogate raises a ValueError here
    return value


def _within_doubles(literal: str) -> str:
    if math.isinf(float(literal)):
        raise ValueError(f"{literal} overflows a double")
    return literal


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("duplicate key")
    return members
