"""Writes tool calls in a model's own format, for chat templates that cannot write them."""

import json
from collections.abc import Iterable
from typing import Any

from grammar_cache.constraint import CallFormat, Literals, Tags


def written_calls(call_format: CallFormat, calls: Iterable[tuple[str, str]]) -> str:
    """Each of `calls` is a tool's name and the result of `written_arguments`."""
    each = (
        before_name(call_format, number)
        + name
        + after_name(call_format, call_format.after_name[0], number)
        + arguments
        for number, (name, arguments) in enumerate(calls)
    )
    return call_format.openings[0] + (call_format.separator or "").join(each) + call_format.closing


def before_name(call_format: CallFormat, number: int) -> str:
    return f"{number}{call_format.after_number}" if call_format.after_number else ""


def after_name(call_format: CallFormat, way: str, number: int) -> str:
    return way + str(number) * call_format.is_numbered + call_format.before_arguments


def written_arguments(call_format: CallFormat, arguments: Any) -> str:
    match call_format.arguments, arguments:
        case Tags() as tags, dict():
            return "".join(_tag(tags, *member) for member in arguments.items()) + tags.closing
        case Literals() as literals, dict():
            members = (
                key + literals.assignment + _literal(literals, each) for key, each in arguments.items()
            )
            return _comma(literals).join(members).join(literals.brackets)
    return as_json(arguments)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tag(tags: Tags, key: str, value: Any) -> str:
    text = tags.before_string + value if isinstance(value, str) else tags.before_json + as_json(value)
    return tags.before_key + key + tags.after_key + text + tags.after_value


def _literal(literals: Literals, value: Any) -> str:
    match value:
        case str() if literals.raw_quote:
            return literals.raw_quote + value + literals.raw_quote
        case list():
            return _comma(literals).join(_literal(literals, item) for item in value).join("[]")
        case dict():
            keys = (f"{key}:" if literals.bare_inner_keys else f"{as_json(key)}: " for key in value)
            members = (key + _literal(literals, each) for key, each in zip(keys, value.values(), strict=True))
            return _comma(literals).join(members).join("{}")
        case bool() | None if not literals.raw_quote:
            return repr(value)
    return as_json(value)


def _comma(literals: Literals) -> str:
    return "," if literals.raw_quote else ", "
