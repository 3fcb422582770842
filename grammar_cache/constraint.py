"""What a caller can ask an answer to be. Every spelling on the wire reduces to one of these trees."""

import hashlib
import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

KeyOrder = typing.Literal["any", "required", "schema"]
"""Which of an object's keys keep the schema's order: none, the required ones, or all."""


@dataclass(frozen=True)
class Schema:
    """A JSON value that is valid under a JSON Schema."""

    # Kept as JSON text, since the order of `properties` matters.
    text: str
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = True
    pointer: str = ""
    """Where the schema stands in a larger constraint, for notes and refusals."""
    objects_only: bool = False
    key_order: KeyOrder = "required"


@dataclass(frozen=True)
class Regex:
    """Text that a regular expression matches from end to end."""

    pattern: str


@dataclass(frozen=True)
class GrammarText:
    """A sentence of a context-free grammar in EBNF or Lark. The options are for the schemas inside it."""

    text: str
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = True
    pointer: str = ""
    key_order: KeyOrder = "required"


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Choice:
    options: tuple["Constraint", ...]


@dataclass(frozen=True)
class Concatenation:
    parts: tuple["Constraint", ...]


@dataclass(frozen=True)
class Repetition:
    item: "Constraint"
    min: int = 0
    max: int | None = None
    separator: "Constraint" = Literal("")


@dataclass(frozen=True)
class FreeText:
    """Any text in which none of `excludes` starts, not even one that would end in what follows."""

    excludes: tuple[str, ...] = ()
    max_length: int | None = None


@dataclass(frozen=True)
class Tags:
    """Arguments as a run of tags, one for each key. A string stands in its tag raw, and all else as JSON."""

    before_key: str
    after_key: str
    after_value: str
    closing: str
    before_string: str = ""
    before_json: str = ""
    """If these two, which follow `after_key`, are equal, only the schema tells "12" from the number 12."""
    python_constants: bool = False
    """Whether a whole value may also be `True`, `False` or `None`."""


@dataclass(frozen=True)
class Literals:
    """Arguments as in a programming language: like JSON, with bare keys, and with `True` beside `true`."""

    brackets: str
    assignment: str
    """`brackets` and `assignment` are for the top level. Nested objects have braces and colons."""
    bare_inner_keys: bool = False
    raw_quote: str | None = None
    """The quote around a string that has no escapes. If None, strings are Python's, in either quote."""


@dataclass(frozen=True)
class CallFormat:
    """The text around the names and the arguments of tool calls.

    A marker in the text, such as `[TOOL_CALLS]`, means the control token of that name if the vocabulary was
    loaded with that marker and has such a token. Otherwise the marker is plain text.
    """

    openings: tuple[str, ...]
    """The texts that may come before the first name, the usual one first."""
    before_arguments: str
    closing: str
    separator: str | None = None
    """Between one call's arguments and the next one's name. None if an answer holds one call at most."""
    triggers: tuple[str, ...] = ()
    """The texts that end free text and start the calls. Empty if no text comes before a call."""
    arguments: Tags | Literals | None = None
    """None for JSON."""
    after_name: tuple[str, ...] = ("",)
    """The texts that may stand between a name and `before_arguments`, the usual one first."""
    is_numbered: bool = False
    """Whether the call's number in the chat follows `after_name`."""
    after_number: str = ""
    """If set, the call's number in the chat comes before its name, and this stands between them."""
    before_answer: str = ""
    """The prefix of an answer that makes no call. It is not part of the content."""


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema
    strings: Regex | GrammarText | None = None
    """What each string value among its arguments must match, once its escapes are undone."""


@dataclass(frozen=True)
class ToolCalls:
    """A whole answer: one call, several if `is_parallel`, or else `otherwise` if that is given."""

    tools: tuple[Tool, ...]
    format: CallFormat
    is_parallel: bool
    otherwise: Schema | FreeText | None


Constraint = (
    Schema | Regex | GrammarText | Literal | Choice | Concatenation | Repetition | FreeText | ToolCalls
)

_XGRAMMAR_VERSION = version("xgrammar")


def cache_key(model_id: str, constraint: Constraint) -> str:
    """Names the compiled form of `constraint` for the tokenizer of `model_id`."""
    return hashlib.sha256(ascii((_XGRAMMAR_VERSION, model_id, constraint)).encode()).hexdigest()


class Keyed(typing.NamedTuple):
    """A constraint with its `cache_key`. Processes send only the key, until a cache misses."""

    key: str
    constraint: Constraint | None

    def key_alone(self) -> "Keyed":
        return Keyed(self.key, None)


def mentions(constraint: Constraint | None, text: str) -> bool:
    """Whether `constraint` spells out `text`, to ask for it or to exclude it. Schemas do not count."""
    match constraint:
        case Literal(source) | Regex(source) | GrammarText(source):
            return text in source
        case FreeText(excludes):
            return any(text in excluded for excluded in excludes)
        case Choice(parts) | Concatenation(parts):
            return any(mentions(part, text) for part in parts)
        case Repetition(item, _, _, separator):
            return mentions(item, text) or mentions(separator, text)
    return False


def with_json_options(constraint: Constraint, **options: Any) -> Constraint:
    """Sets `options` on every `Schema` and `GrammarText` in the tree. They must be fields of both."""
    rebuilt: Callable[[Constraint], Constraint] = partial(with_json_options, **options)
    match constraint:
        case Schema() | GrammarText():
            return replace(constraint, **options)
        case Choice(parts) | Concatenation(parts):
            return type(constraint)(tuple(map(rebuilt, parts)))
        case Repetition(item, least, most, separator):
            return Repetition(rebuilt(item), least, most, rebuilt(separator))
    return constraint


def is_one_value(constraint: Constraint | None) -> bool:
    """Whether `constraint` is a regex or a choice of strings."""
    options = constraint.options if isinstance(constraint, Choice) else (constraint,)
    return all(isinstance(option, Regex | Literal) for option in options)
