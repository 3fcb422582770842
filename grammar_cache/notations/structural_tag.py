"""Reduces a structural tag to a `Constraint`. This runs in the ingress, so its work is bounded.

Each format is a function whose keyword arguments are the format's fields, and pydantic checks them.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf, TypeAdapter, ValidationError
from pydantic_core import ArgsKwargs

from grammar_cache.constraint import (
    Choice,
    Concatenation,
    Constraint,
    FreeText,
    GrammarText,
    Literal,
    Regex,
    Repetition,
    Schema,
)
from grammar_cache.errors import ConstraintError, join_pointer
from grammar_cache.notations.scanner import is_ebnf
from grammar_cache.schema.values import compact

MAX_FORMATS = 5_000
MAX_FORMAT_DEPTH = 32
MAX_COUNT = 2**31 - 1
MAX_MARKER_LENGTH = 200
MAX_EXCLUDED_LENGTH = 10_000
"""In characters, over all the free texts of one tag."""

_TOKEN_LEVEL = ("token", "exclude_token", "any_tokens", "token_triggered_tags", "token_dispatch")
_FIXED_FIELDS: dict[str, dict[str, object]] = {
    "json_schema": {"style": "json", "any_order": False, "max_whitespace_cnt": None, "excludes": []},
    "any_text": {"max_tokens": None},
}
"""Options of xgrammar's that we take only at their default."""
_PROBLEMS = {
    "missing_argument": "is missing",
    "unexpected_keyword_argument": "is not a known field here",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "int_type": "must be an integer",
    "list_type": "must be a list",
    "string_too_short": "is an empty string, which every text contains",
}


@dataclass(frozen=True)
class _Location:
    """Where in the structural tag an object stands."""

    pointer: str = ""
    ends: tuple[str, ...] = ()
    """The strings that close the nearest enclosing tag, which free text must not contain."""
    depth: int = 0
    totals: Counter[str] = field(default_factory=Counter)

    def __truediv__(self, step: str | int) -> "_Location":
        return replace(self, pointer=join_pointer(self.pointer, str(step)[:100]))

    def error(self, problem: str) -> ConstraintError:
        message = f"The structural tag cannot be used: {self.pointer or 'it'} {problem}."
        return ConstraintError(message, "invalid_structural_tag")


def read_structural_tag(tag: object) -> Constraint:
    """`tag` is parsed JSON: `{format}`, or the legacy `{structures, triggers}`."""
    given = _fields(_Location(), tag).keys()
    is_legacy = "format" not in given and given & {"structures", "triggers"}
    return _call(_Location(), _LEGACY_ROOT if is_legacy else _root, tag, "structural_tag")


def _read(at: _Location, value: object) -> Constraint:
    # Clients may leave out a tag's `type`, so `begin` identifies one.
    kind = (given := _fields(at, value)).get("type", "tag" if "begin" in given else None)
    if kind in _TOKEN_LEVEL:
        raise (at / "type").error(f"is the token-level format '{kind}', which is not supported")
    if not isinstance(kind, str):
        raise (at / "type").error("is missing" if kind is None else "must be a string")
    if kind not in _FORMATS:
        raise (at / "type").error(f"is {kind[:40]!r}; the formats are {', '.join(_FORMATS)}")
    return _call(at, _FORMATS[kind], value, kind)


def _fields(at: _Location, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise at.error("must be an object")
    return {name: held for name, held in value.items() if held is not None}


def _call(
    at: _Location, read: Callable[..., Constraint], value: object, kind: str | None = None
) -> Constraint:
    fields = _fields(at, value)
    at.totals["formats"] += 1
    if at.totals["formats"] > MAX_FORMATS:
        raise at.error(f"is past the limit of {MAX_FORMATS:,} formats")
    if at.depth >= MAX_FORMAT_DEPTH:
        raise at.error(f"nests deeper than the limit of {MAX_FORMAT_DEPTH}")
    for name, only in {"type": kind, **_FIXED_FIELDS.get(kind, {})}.items() if kind else ():
        if (value := fields.pop(name, only)) != only:
            raise (at / name).error(f"is {json.dumps(value)[:40]}; only {json.dumps(only)} is supported")
    try:
        return _checked(read).validate_python(ArgsKwargs((replace(at, depth=at.depth + 1),), fields))
    except ValidationError as error:
        first = error.errors()[0]
        for step in first["loc"]:
            at /= step
        raise at.error(_PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, "))) from None


@cache
def _checked(read: Any) -> TypeAdapter[Constraint]:
    return TypeAdapter(read, config={"strict": True})


def _text(value: object) -> str:
    if isinstance(value, dict):
        raise ValueError("is the token-level format 'token', which is not supported")
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value


_NONE: list[str] = []
_At = InstanceOf[_Location]
_Markers = Annotated[list[Annotated[str, Field(min_length=1)]], Field(fail_fast=True)]
_Texts = Annotated[list[str], Field(fail_fast=True)]
_Ends = Annotated[_Texts, BeforeValidator(lambda end: end if isinstance(end, list) else [_text(end)])]


def _count(at: _Location, count: int, least: int = 0) -> int:
    if not least <= count <= MAX_COUNT:
        raise at.error(f"must be from {least:,} to {MAX_COUNT:,}")
    return count


def _free_text(at: _Location, markers: list[str], most: int | None = None) -> FreeText:
    excludes = (*markers, *at.ends)
    if any(len(excluded) > MAX_MARKER_LENGTH for excluded in excludes):
        raise at.error(f"has a trigger, exclude or end longer than the limit of {MAX_MARKER_LENGTH}")
    at.totals["excluded"] += sum(map(len, excludes))
    if at.totals["excluded"] > MAX_EXCLUDED_LENGTH:
        raise at.error(
            f"is past the limit of {MAX_EXCLUDED_LENGTH:,} characters of triggers, excludes and ends"
        )
    return FreeText(tuple(dict.fromkeys(excludes)), most)


def _root(at: _At, /, format: object) -> Constraint:
    return _read(at / "format", format)


def _structure(at: _At, /, begin: str, schema: object, end: str) -> Constraint:
    return Concatenation((Literal(begin), _schema(at / "schema", schema), Literal(end)))


def _const_string(at: _At, /, value: str) -> Constraint:
    return Literal(value)


def _regex(at: _At, /, pattern: str) -> Constraint:
    return Regex(pattern)


def _json_schema(at: _At, /, json_schema: object) -> Constraint:
    return _schema(at / "json_schema", json_schema)


def _schema(at: _Location, schema: object) -> Schema:
    if not isinstance(schema, dict | bool | str):
        raise at.error("must be a JSON Schema, as an object or a string of JSON")
    text = schema.removeprefix("\ufeff") if isinstance(schema, str) else compact(schema)
    return Schema(text, pointer=at.pointer)


def _grammar(at: _At, /, grammar: str, syntax: str | None = None) -> Constraint:
    if syntax not in (None, "ebnf" if is_ebnf(grammar) else "lark"):
        rule = "a grammar is 'ebnf' if it starts with 'name ::=', and otherwise 'lark'"
        raise (at / "syntax").error(f"is {str(syntax)[:40]!r}, but {rule}")
    return GrammarText(grammar, pointer=(at / "grammar").pointer)


def _any_text(
    at: _At,
    /,
    excludes: _Markers = _NONE,
    max_chars: int | None = None,
) -> Constraint:
    return _free_text(at, excludes, max_chars and _count(at / "max_chars", max_chars))


def _sequence(at: _At, /, elements: list[Any]) -> Concatenation:
    return Concatenation(tuple(_read(at / "elements" / index, each) for index, each in enumerate(elements)))


def _or(at: _At, /, elements: list[Any]) -> Constraint:
    return Choice(_sequence(at, elements).parts)


def _repeat(at: _At, /, content: object, min: int, max: int) -> Constraint:
    least = _count(at / "min", min)
    return Repetition(
        _read(at / "content", content), least, None if max == -1 else _count(at / "max", max, least)
    )


def _repeat_between(least: int, most: int) -> Callable[..., Constraint]:
    def read(at: _At, /, content: object) -> Constraint:
        return _repeat(at, content, least, most)

    return read


def _tag(
    at: _At, /, begin: Annotated[str, BeforeValidator(_text)], content: object, end: _Ends
) -> Constraint:
    if not end:
        raise (at / "end").error("is empty")
    inside = replace(at / "content", ends=(*filter(None, end), *(at.ends if "" in end else ())))
    return Concatenation((Literal(begin), _read(inside, content), Choice(tuple(map(Literal, end)))))


def _triggered(listed_as: str, read_tag: Callable[..., Constraint]) -> Callable[..., Constraint]:
    def read(
        at: _At,
        /,
        tags: Annotated[list[Any], Field(alias=listed_as)],
        triggers: _Markers,
        excludes: _Markers = _NONE,
        at_least_one: bool = False,
        stop_after_first: bool = False,
    ) -> Constraint:
        any_tag = _any_of(at / listed_as, tags, read_tag, triggers)
        return _amid_text(any_tag, _free_text(at, triggers + excludes), stop_after_first, at_least_one)

    return read


def _tags_with_separator(
    at: _At, /, tags: list[Any], separator: str, at_least_one: bool = False, stop_after_first: bool = False
) -> Constraint:
    any_tag = _any_of(at / "tags", tags, _tag, triggers=[""])
    return Repetition(any_tag, int(at_least_one), 1 if stop_after_first else None, Literal(separator))


def _dispatch(at: _At, /, rules: list[Any], excludes: _Markers = _NONE, loop: bool = True) -> Constraint:
    triggers, options = [], []
    for index, rule in enumerate(rules):
        match rule:
            case [str(trigger), content] if trigger:
                triggers.append(trigger)
                options.append(Concatenation((Literal(trigger), _read(at / "rules" / index / 1, content))))
            case _:
                raise (at / "rules" / index).error("must be a pair of a non-empty string and a format")
    return _amid_text(Choice(tuple(options)), _free_text(at, triggers + excludes), once=not loop)


def _any_of(at: _Location, tags: list[Any], read: Callable[..., Constraint], triggers: list[str]) -> Choice:
    options = []
    for index, tag in enumerate(tags):
        options.append(_call(at / index, read, tag, "tag" if read is _tag else None))
        if not tag["begin"].startswith(tuple(triggers)):
            raise (at / index / "begin").error("starts with none of the triggers, so it could never be used")
    return Choice(tuple(options))


def _amid_text(structure: Constraint, text: FreeText, once: bool, comes_first: bool = False) -> Constraint:
    if comes_first:
        return structure if once else Concatenation((Repetition(structure, 1, None, separator=text), text))
    introduced = Concatenation((text, structure))
    return Choice((introduced, text)) if once else Concatenation((Repetition(introduced), text))


_LEGACY_ROOT = _triggered("structures", _structure)
_FORMATS: dict[str, Callable[..., Constraint]] = {
    "const_string": _const_string,
    "json_schema": _json_schema,
    "grammar": _grammar,
    "regex": _regex,
    "any_text": _any_text,
    "sequence": _sequence,
    "or": _or,
    "optional": _repeat_between(0, 1),
    "plus": _repeat_between(1, -1),
    "star": _repeat_between(0, -1),
    "repeat": _repeat,
    "tag": _tag,
    "triggered_tags": _triggered("tags", _tag),
    "tags_with_separator": _tags_with_separator,
    "dispatch": _dispatch,
}
