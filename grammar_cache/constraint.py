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


Constraint = Schema | Regex | GrammarText | Literal | Choice | Sequence | Repeat | FreeText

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
