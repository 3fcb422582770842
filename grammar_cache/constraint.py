"""What a caller can ask an answer to be. Every spelling on the wire reduces to one of these trees."""

import hashlib
from dataclasses import dataclass, replace
from importlib.metadata import version


@dataclass(frozen=True)
class Schema:
    """A JSON value that is valid under a JSON Schema."""

    # Kept as JSON text, in the caller's key order: the order of `properties` is the answer's order.
    text: str
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = True
    pointer: str = ""
    """Where the schema stands in a larger constraint, for notes and refusals."""
    objects_only: bool = False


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


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Choice:
    options: tuple["Constraint", ...]


@dataclass(frozen=True)
class Sequence:
    parts: tuple["Constraint", ...]


@dataclass(frozen=True)
class Repeat:
    item: "Constraint"
    min: int = 0
    max: int | None = None
    separator: "Constraint" = Literal("")


@dataclass(frozen=True)
class FreeText:
    """Any text in which none of `excludes` starts, not even one that would end in what follows."""

    excludes: tuple[str, ...] = ()
    max_length: int | None = None


CALL_MARKERS = ("<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]")
"""In a `CallFormat`, each of these is the model's control token of that name if it has one, or else text."""


@dataclass(frozen=True)
class CallFormat:
    """The text that a model family writes around the names and the JSON arguments of its calls."""

    openings: tuple[str, ...]
    """Before the first name. The usual one is first."""
    before_arguments: str
    closing: str
    separator: str | None = None
    """Between one call's arguments and the next one's name. None if an answer holds one call at most."""
    trigger: str | None = None
    """What ends free text and starts the calls. None if no text comes before a call."""


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema


@dataclass(frozen=True)
class ToolCalls:
    """From one to `max_calls` calls or, if `otherwise` is given, that instead. It is a whole answer."""

    tools: tuple[Tool, ...]
    format: CallFormat
    max_calls: int
    otherwise: Schema | FreeText | None


Constraint = Schema | Regex | GrammarText | Literal | Choice | Sequence | Repeat | FreeText | ToolCalls

_XGRAMMAR_VERSION = version("xgrammar")


def cache_key(model_id: str, constraint: Constraint) -> str:
    """Names the compiled form of `constraint` for the tokenizer of `model_id`."""
    return hashlib.sha256(ascii((_XGRAMMAR_VERSION, model_id, constraint)).encode()).hexdigest()


def with_json_options(
    constraint: Constraint, *, disable_any_whitespace: bool, disable_additional_properties: bool
) -> Constraint:
    """Sets the options of every schema in `constraint`."""

    def rebuilt(part: Constraint) -> Constraint:
        match part:
            case Schema() | GrammarText():
                return replace(
                    part,
                    disable_any_whitespace=disable_any_whitespace,
                    disable_additional_properties=disable_additional_properties,
                )
            case Choice(options):
                return Choice(tuple(map(rebuilt, options)))
            case Sequence(parts):
                return Sequence(tuple(map(rebuilt, parts)))
            case Repeat(item, least, most, separator):
                return Repeat(rebuilt(item), least, most, rebuilt(separator))
        return part

    return rebuilt(constraint)
