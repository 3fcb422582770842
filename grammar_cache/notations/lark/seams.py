"""Lowers rules so that no terminal is directly followed by a character that could extend its match.

In `NAME NAME`, Lark reads "ab" as one name, so "a" then "b" is no sentence. So each terminal leaves a ban
on the next character, here on letters. A part of a rule is lowered once for each ban that it starts under and
each set of bans that it may leave. A grammar whose terminals cannot run together is lowered as it is written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.grammar import fixed_point
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.regular.charset import CharSet

Exits = frozenset[CharSet | None]
"""The bans that a part leaves. None stands for its empty text, which passes on the ban before it."""

_PASSES_ON: Exits = frozenset({None})


@dataclass(eq=False)
class Part:
    """As it stands, the empty text. `first` and `exits` of a compound part are found by `lower_parts`."""

    first: CharSet = CharSet()  # noqa: RUF009 (it is immutable)
    exits: Exits = _PASSES_ON
    inner: tuple["Part", ...] = ()


class Token(Part):
    def __init__(self, first: CharSet, exits: Exits, lower: Callable[[CharSet, Exits], NodeId]) -> None:
        """`lower` gives its texts that start under a ban and leave one of some exits."""
        super().__init__(first, exits)
        self.lower = lower


class AnyOf(Part):
    def __init__(self, *options: Part) -> None:
        super().__init__(exits=frozenset(), inner=options)


class Rule(AnyOf):
    """May be part of itself. Its body is put in `inner` later."""


class Pair(Part):
    def __init__(self, left: Part, right: Part) -> None:
        super().__init__(exits=frozenset(), inner=(left, right))


class Repeated(Part):
    def __init__(self, item: Part, least: int, most: int | None) -> None:
        super().__init__(exits=frozenset(), inner=(item,))
        self.least, self.most = least, most


def series(parts: list[Part]) -> Part:
    """A balanced tree of pairs, so that a long rule does not nest deeply."""
    if len(parts) < 2:
        return parts[0] if parts else Part()
    return Pair(series(parts[: len(parts) // 2]), series(parts[len(parts) // 2 :]))


def lower_parts(builder: GrammarBuilder, root: Part) -> NodeId:
    parts, seen = [root], {root}
    for part in parts:
        parts += (unseen := [inner for inner in dict.fromkeys(part.inner) if inner not in seen])
        seen.update(unseen)
    fixed_point({part: part.inner for part in reversed(parts)}, _grow)
    return _Specialiser(builder).root(root)


def _grow(part: Part) -> bool:
    """Works out `first` and `exits` from the inner parts, and says if they changed."""
    before = part.first, part.exits
    if isinstance(part, Pair):
        left, right = part.inner
        part.first = left.first | right.first if None in left.exits else left.first
        part.exits = right.exits - _PASSES_ON | left.exits if None in right.exits else right.exits
    elif part.inner:
        part.first = CharSet.union(inner.first for inner in part.inner)
        part.exits = part.exits.union(*(inner.exits for inner in part.inner))
        if isinstance(part, Repeated) and not part.least:
            part.exits |= _PASSES_ON
    return before != (part.first, part.exits)


class _Use(NamedTuple):
    part: Part
    ban: CharSet
    exits: Exits


def _use(part: Part, ban: CharSet, exits: Exits) -> _Use:
    return _Use(part, ban & part.first, exits & part.exits)


class _Specialiser:
    def __init__(self, builder: GrammarBuilder) -> None:
        self._b = builder
        self._undefined: list[tuple[NodeId, _Use]] = []
        self._items = cache(self._find_items)
        self._repeated = cache(_repeated)

    def root(self, part: Part) -> NodeId:
        root = self._node(_use(part, CharSet(), part.exits))
        while self._undefined:
            declared, use = self._undefined.pop()
            self._b.define(declared, self._node(use))
        return root

    def _node(self, use: _Use) -> NodeId:
        return self._b.seq(*self._items(use))

    def _later(self, use: _Use) -> NodeId:
        self._undefined.append((declared := self._b.declare(), use))
        return declared

    def _find_items(self, use: _Use) -> tuple[NodeId, ...]:
        """A sequence, left open so that nested pairs come out flat."""
        part, ban, exits = use
        if exits <= _PASSES_ON:
            return (EMPTY if exits else NOTHING,)
        if isinstance(part, Token):
            return (part.lower(ban, exits),)
        if isinstance(part, Rule):
            return (self._later(_use(part.inner[0], ban, exits)),)
        if isinstance(part, Pair):
            return self._pair(use)
        if isinstance(part, Repeated):
            return (self._repeat(part, ban, exits),)
        return (self._b.alt_by_prefix([self._node(_use(option, ban, exits)) for option in part.inner]),)

    def _pair(self, use: _Use) -> tuple[NodeId, ...]:
        left, right = use.part.inner
        leading_to: dict[_Use, set[CharSet | None]] = {}
        for left_exit in sorted(left.exits, key=lambda ban: (-1,) if ban is None else ban.edges):
            exits = use.exits | _PASSES_ON if left_exit in use.exits else use.exits - _PASSES_ON
            rest = _use(right, use.ban if left_exit is None else left_exit, exits)
            leading_to.setdefault(rest, set()).add(left_exit)
        ways = [
            self._items(_use(left, use.ban, frozenset(left_exits))) + self._items(rest)
            for rest, left_exits in leading_to.items()
        ]
        return ways[0] if len(ways) == 1 else (self._b.alt(*(self._b.seq(*way) for way in ways)),)

    def _repeat(self, part: Repeated, ban: CharSet, exits: Exits) -> NodeId:
        (item,), least, most = part.inner, part.least, part.most
        if most == 0:
            return EMPTY if None in exits else NOTHING
        rounds = {_use(item, ban if left is None else left, item.exits) for left in item.exits}
        each = _use(item, ban, item.exits)
        if rounds == {each} and exits >= item.exits:
            return self._b.repeat(self._node(each), least if None in exits else max(least, 1), most)
        # The rounds differ, so the first is taken off. Without a bound, the rest comes back to this part.
        rest = self._repeated(item, max(least - 1, 0), most and most - 1)
        _grow(unrolled := Pair(item, rest))
        written = self._later(_use(unrolled, ban, exits))
        return self._b.optional(written) if None in exits else written


def _repeated(item: Part, least: int, most: int | None) -> Part:
    if most == 0:
        return Part()
    _grow(part := Repeated(item, least, most))
    return part
