"""Lowers tool calls, in a model family's own format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from grammar_cache.arguments.reading import NewReader
from grammar_cache.constraint import CallFormat, Literals, Tags
from grammar_cache.grammar.builder import EMPTY, GrammarBuilder
from grammar_cache.grammar.nodes import Announced, LastCheck, Marked, NodeId
from grammar_cache.grammar.position import Mark
from grammar_cache.regular.charset import CharSet

_MAX_NUMBER_DIGITS = 4


class Signature(NamedTuple):
    check: LastCheck
    new_reader: NewReader


@dataclass(frozen=True)
class Callables:
    """What a replica needs to split an answer into its tool calls, and to validate them."""

    format: CallFormat
    """The format with stand-ins in place of control tokens."""
    signatures: Mapping[str, Signature]
    follow_text: bool
    """Whether free text may come first. If not, an answer is calls from its start, or has none."""

    @cached_property
    def heads(self) -> tuple[str, ...]:
        """The fixed prefixes that the first call may start with, without leading whitespace."""
        call = self.format
        openings = {opening.lstrip(): None for opening in call.openings}
        if call.after_number:
            return tuple(openings)
        tails = [after + ("" if call.is_numbered else call.before_arguments) for after in call.after_name]
        return tuple(
            opening + name + tail for opening in openings for name in self.signatures for tail in tails
        )

    def whole_calls(self, text: str, marks: tuple[Mark, ...]) -> Iterator[tuple[str, str]]:
        """The name and the JSON arguments of each complete call."""
        for (name, opens), (_, closes) in pairwise(marks):
            if name:
                yield name, self.signatures[name].new_reader().feed(text[opens:closes])

    def are_valid(self, text: str, marks: tuple[Mark, ...]) -> bool:
        return all(self.signatures[name].check.passes(json) for name, json in self.whole_calls(text, marks))


def respelled(text: str, stand_ins: Mapping[str, str]) -> str:
    """Replaces each marker that is one of the model's control tokens with that token's stand-in."""
    for marker, stand_in in stand_ins.items():
        text = text.replace(marker, stand_in)
    return text


def with_stand_ins(call_format: CallFormat, stand_ins: Mapping[str, str]) -> CallFormat:
    def rebuilt(part: Any) -> Any:
        match part:
            case str():
                return respelled(part, stand_ins)
            case tuple():
                return tuple(map(rebuilt, part))
            case CallFormat() | Tags() | Literals():
                return replace(
                    part, **{each.name: rebuilt(getattr(part, each.name)) for each in fields(part)}
                )
        return part

    respelled_format: CallFormat = rebuilt(call_format)
    return respelled_format


def lower_calls(
    b: GrammarBuilder, call_format: CallFormat, arguments: Mapping[str, NodeId], is_parallel: bool
) -> NodeId:
    call = b.alt(*(_call(b, call_format, name, node) for name, node in arguments.items()))
    if call_format.after_number:
        call = b.seq(_number(b), b.framing(call_format.after_number), call)
    separator, closing = call_format.separator if is_parallel else None, call_format.closing
    separators = [] if separator is None else [separator]
    # Allow a blank line too: only after it does the model show whether it wants another call. Otherwise the
    # mask would choose for the model.
    if separator and separator.startswith(f"{closing}\n"):
        separators.append(f"{closing}\n{separator.removeprefix(closing)}")
    return b.seq(
        b.alt(*map(b.framing, call_format.openings)),
        call,
        b.repeat(b.seq(b.alt(*map(b.framing, separators)), call), 0, None),
        b.framing(closing),
        # Line breaks that might lead to another call do not oblige the model to make one.
        b.repeat(b.text("\n"), 0, len(separators)) if "\n" in (separator or "") else EMPTY,
    )


def _call(b: GrammarBuilder, call_format: CallFormat, name: str, arguments: NodeId) -> NodeId:
    """One call. Its arguments start at a mark labelled with `name`, and end at a mark with no label."""
    if not call_format.before_arguments:
        # Only the first character of the arguments tells `tide` from the start of `tide_now`.
        return b.seq(b.framing(name), b.wrap(Marked(b.wrap(Announced(arguments, name)), None)))
    head = b.seq(
        b.framing(name),
        b.alt(*map(b.framing, call_format.after_name)),
        _number(b) if call_format.is_numbered else EMPTY,
        b.framing(call_format.before_arguments),
    )
    return b.seq(b.wrap(Marked(head, name)), b.wrap(Marked(arguments, None)))


def _number(b: GrammarBuilder) -> NodeId:
    return b.repeat(b.chars(CharSet.between(ord("0"), ord("9"))), 1, _MAX_NUMBER_DIGITS)
