"""Lowers the calls of tools, in a model family's own format."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

from grammar_cache.constraint import CallFormat
from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import LastCheck, Marked, NodeId


@dataclass(frozen=True)
class Callables:
    """What a replica needs to take an answer with calls apart, and to validate it."""

    heads: tuple[str, ...]
    """All that the first call may start with, up to its arguments."""
    parameters: Mapping[str, LastCheck]


def respelled(text: str, stand_ins: Mapping[str, str]) -> str:
    """Reads each marker that is a control token of the model as that token."""
    for marker, stand_in in stand_ins.items():
        text = text.replace(marker, stand_in)
    return text


def with_stand_ins(call_format: CallFormat, stand_ins: Mapping[str, str]) -> CallFormat:
    openings, *others = astuple(call_format)
    return CallFormat(
        tuple(respelled(opening, stand_ins) for opening in openings),
        *(text and respelled(text, stand_ins) for text in others),
    )


def heads(call_format: CallFormat, names: list[str]) -> tuple[str, ...]:
    return tuple(
        opening + name + call_format.before_arguments for opening in call_format.openings for name in names
    )


def lower_calls(
    b: GrammarBuilder, call_format: CallFormat, arguments: Mapping[str, NodeId], most: int
) -> NodeId:
    """A call's arguments start at a mark that is labelled with its name, and end at one with no label."""
    calls = []
    for name, node in arguments.items():
        head = b.wrap(Marked(b.framing(name + call_format.before_arguments), name))
        calls.append(b.seq(head, b.wrap(Marked(node, None))))
    call = b.alt(*calls)
    separator = NOTHING if call_format.separator is None else b.framing(call_format.separator)
    return b.seq(
        b.alt(*map(b.framing, call_format.openings)),
        call,
        b.repeat(b.seq(separator, call), 0, most - 1),
        b.framing(call_format.closing),
        # A line break that might lead to another call does not oblige the model to make one.
        b.optional(b.text("\n")) if most > 1 and "\n" in (call_format.separator or "") else EMPTY,
    )
