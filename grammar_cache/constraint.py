"""What a caller can ask an answer to be. Every spelling on the wire reduces to one of these trees."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version


@dataclass(frozen=True)
class Schema:
    """A JSON value that is valid under a JSON Schema."""

    # Kept as JSON text, in the caller's key order: the order of `properties` is the answer's order.
    text: str
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = True


@dataclass(frozen=True)
class Regex:
    """Text that a regular expression matches from end to end."""

    pattern: str


@dataclass(frozen=True)
class GrammarText:
    """A sentence of a context-free grammar that the caller wrote."""

    text: str


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Choice:
    options: tuple["Constraint", ...]


Constraint = Schema | Regex | GrammarText | Literal | Choice

_XGRAMMAR_VERSION = version("xgrammar")


def cache_key(model_id: str, constraint: Constraint) -> str:
    """Names the compiled form of `constraint` for the tokenizer of `model_id`."""
    return hashlib.sha256(ascii((_XGRAMMAR_VERSION, model_id, constraint)).encode()).hexdigest()
