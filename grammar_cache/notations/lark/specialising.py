"""Lowers rules so that every terminal respects the boundary before it.

A part is lowered once for each boundary before it and each set of boundaries that it may end with, where
those make a difference. A grammar whose terminals cannot run together is lowered as it is written.
"""

from functools import cache
from typing import NamedTuple

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.lark.approximations import Approximations
from grammar_cache.notations.lark.boundaries import Boundaries, Boundary, TooManyGuardsError
from grammar_cache.notations.lark.parts import (
    PASSES_ON,
    Exits,
    Gap,
    Lexeme,
    Pair,
    Part,
    Reading,
    Repeated,
    Rule,
    find_exits,
    grow,
    parts_under,
    words_after,
)

MAX_USES_PER_PART = 4
SPARE_USES = 16_000
"""With more specialised parts than these two allow, exact guards are too slow to compile and to parse."""
_MAX_PARTS_WITH_EXACT_PUNCTUATION = 200
"""In a larger grammar, letting the parser refuse wrong punctuation is quicker than masking it."""
_MAX_APPROXIMATED_OPTIONS = 32
"""A longer list of options is not approximated, so that its texts can share their prefixes."""


def lower_parts(
    builder: GrammarBuilder, approximations: Approximations, root: Part, boundaries: Boundaries
) -> NodeId:
    return _Specialiser(builder, approximations, parts_under(root), boundaries).root(root, boundaries.start)


class _Use(NamedTuple):
    part: Part
    boundary: Boundary
    exits: Exits


class _Specialiser:
    def __init__(
        self,
        builder: GrammarBuilder,
        approximations: Approximations,
        parts: list[Part],
        boundaries: Boundaries,
    ) -> None:
        self._b = builder
        self._approximations = approximations
        self._lexemes = find_exits(parts, boundaries.start)
        self._words_after = words_after(parts, self._lexemes)
        self._listed = {each for p in parts if len(p.inner) > _MAX_APPROXIMATED_OPTIONS for each in p.inner}
        self._is_large = len(parts) > _MAX_PARTS_WITH_EXACT_PUNCTUATION
        self._max_uses = MAX_USES_PER_PART * len(parts) + SPARE_USES if boundaries.is_exact else None
        self._undefined: list[tuple[NodeId, _Use]] = []
        self._boundary_with: dict[frozenset[tuple[int, Reading]], Boundary] = {}
        self._alike = cache(self._find_alike)
        self._items = cache(self._find_items)
        self._rounds = cache(_rounds)

    def root(self, part: Part, start: Boundary) -> NodeId:
        root = self._node(self._use(part, start, part.exits))
        while self._undefined:
            if self._max_uses and self._items.cache_info().currsize > self._max_uses:
                raise TooManyGuardsError
            declared, use = self._undefined.pop()
            self._b.define(declared, self._node(use))
        return root

    def _use(self, part: Part, boundary: Boundary, exits: Exits) -> _Use:
        return _Use(part, self._alike(part.first, boundary), exits & part.exits)

    def _find_alike(self, first: frozenset[int], boundary: Boundary) -> Boundary:
        """One representative for all the boundaries that the lexemes in `first` cannot tell apart."""
        readings = frozenset((number, self._lexemes[number].after(boundary)) for number in first)
        return self._boundary_with.setdefault(readings, boundary)

    def _node(self, use: _Use) -> NodeId:
        return self._b.seq(*self._items(use))

    def _later(self, use: _Use) -> NodeId:
        self._undefined.append((declared := self._b.declare(), use))
        return declared

    def _find_items(self, use: _Use) -> tuple[NodeId, ...]:
        """The items of a sequence, not yet joined, so that nested pairs come out flat."""
        part, boundary, exits = use
        if exits <= PASSES_ON:
            return (EMPTY if exits else NOTHING,)
        if isinstance(part, Lexeme):
            return (self._lexeme(part, boundary, exits),)
        if isinstance(part, Rule):
            return (self._later(self._use(part.inner[0], boundary, exits)),)
        if isinstance(part, Pair):
            return self._pair(part, boundary, exits)
        if isinstance(part, Repeated):
            return (self._repeat(part, boundary, exits),)
        return (self._b.alt_by_prefix([self._node(self._use(each, boundary, exits)) for each in part.inner]),)

    def _lexeme(self, lexeme: Lexeme, boundary: Boundary, exits: Exits) -> NodeId:
        reading = lexeme.after(boundary)
        if isinstance(lexeme, Gap):
            return reading.lower(exits)
        spillover = NOTHING if lexeme in self._listed else self._spillover(lexeme, exits & reading.exits)
        return self._approximations.running_into(reading.lower(exits), spillover)

    def _spillover(self, lexeme: Lexeme, exits: Exits) -> NodeId:
        """What a model's token may hold beyond the end of `lexeme`, as far as the masks should know it."""
        readings = (
            self._lexemes[number].after(boundary)
            for number in sorted(self._words_after[lexeme])
            for boundary in sorted(filter(None, exits))
        )
        words = [each.lower(each.exits) for each in readings]
        # Where one wordy terminal can follow another, " CamelCase" may hold any number of them.
        word = (
            self._approximations.letters_like(words)
            if lexeme.is_wordy
            else self._approximations.any_of(words)
        )
        return self._b.alt(word, self._approximations.punctuation if self._is_large else NOTHING)

    def _pair(self, part: Pair, boundary: Boundary, exits: Exits) -> tuple[NodeId, ...]:
        left, right = part.inner
        ways = []
        if None in right.exits and left.exits <= exits:
            right_exits = exits | PASSES_ON
        else:
            right_exits = exits - PASSES_ON
            if None in right.exits:
                ways.append(self._items(self._use(left, boundary, exits)))
        leading_to: dict[_Use, set[Boundary | None]] = {}
        for between in sorted(left.exits, key=lambda between: between or ()):
            leading_to.setdefault(self._use(right, between or boundary, right_exits), set()).add(between)
        for rest, betweens in leading_to.items():
            if NOTHING not in (tail := self._items(rest)):
                head = self._items(self._use(left, boundary, frozenset(betweens)))
                if isinstance(left, Gap):
                    ways.append((self._approximations.after_gap(head[0], self._b.seq(*tail)),))
                else:
                    ways.append(head + tail)
        return ways[0] if len(ways) == 1 else (self._b.alt(*(self._b.seq(*way) for way in ways)),)

    def _repeat(self, part: Repeated, boundary: Boundary, exits: Exits) -> NodeId:
        (item,), least, most = part.inner, part.least, part.most
        if most == 0:
            return EMPTY if None in exits else NOTHING
        each = self._use(item, boundary, item.exits)
        if most == 1:
            written = self._node(self._use(item, boundary, exits))
        elif exits >= item.exits and all(
            self._alike(item.first, s) == each.boundary for s in item.exits if s
        ):
            return self._b.repeat(self._node(each), least if None in exits else max(least, 1), most)
        else:
            # The rounds differ, so unroll the first. Without an upper bound, the rest recurses to this part.
            written = self._later(
                self._use(self._rounds(item, max(least - 1, 0), most and most - 1), boundary, exits)
            )
        return self._b.optional(written) if None in exits else written


def _rounds(item: Part, least: int, most: int | None) -> Part:
    """One `item`, and then from `least` to `most` more."""
    grow(more := Repeated(item, least, most))
    grow(pair := Pair(item, more))
    return pair
