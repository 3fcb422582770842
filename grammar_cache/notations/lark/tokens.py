"""Lowers a Lark terminal together with the gap before it, under the ban that the last terminal left."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.free_text import JSON_OPENINGS
from grammar_cache.notations.lark.gaps import MAX_GAP, gap_between
from grammar_cache.notations.lark.seams import Exits, Token
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax
from grammar_cache.notations.lark.terminals import Matches, Terminal
from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, TooComplexError, explore

_LEAVES_NO_BAN = frozenset({CharSet()})
_JSON_FIRST = CharSet.of(JSON_OPENINGS)


class Tokens:
    def __init__(self, builder: GrammarBuilder, syntax: LarkSyntax) -> None:
        self._b = builder
        self._syntax = syntax
        self._gap = cache(self._find_gap)
        self._ignored = [self._ignorable(expression, at) for expression, at in syntax.ignored]
        self._gap_first = CharSet.union(_first(piece.dfa) for piece in self._ignored)
        self._gap_ban = CharSet.union(ban for piece in self._ignored for ban in piece.bans.values())
        self.blocked_at: int | None = None
        """Where a terminal stands that could not follow another, with or without a gap."""

    def text(self, text: str, at: int) -> Token:
        return self._whole(self._b.text(text), CharSet.of(text[0]), at)

    def end(self) -> Token:
        return self._whole(EMPTY, CharSet(), 0)

    def json(self, value: NodeId, at: int) -> Token:
        def lower(ban: CharSet, _: Exits) -> NodeId:
            # Finding how this schema's values start takes a pass over the grammar, so only a clash pays.
            grammar = self._b.build(value) if ban & _JSON_FIRST else None
            return self._after_gap(ban, grammar.first[value] if grammar else _JSON_FIRST, value, at)

        return Token(self._gap_first | _JSON_FIRST, _LEAVES_NO_BAN, lower)

    def terminal(self, expression: Expression, at: int) -> Token:
        with self._within_limits(at):
            matches = Terminal(self._syntax, expression, at).matches()
        first = _first(matches.dfa)

        @cache
        def written(opening: CharSet, exits: Exits) -> NodeId:
            with self._within_limits(at):
                return self._b.automaton(_narrowed(matches, opening, exits), matches.least, matches.most)

        def lower(ban: CharSet, exits: Exits) -> NodeId:
            openings: dict[NodeId, CharSet] = {}
            for characters in partition([first, ban, self._gap_ban]):
                if characters & first:
                    gap = self._after_gap(ban, characters, EMPTY, at)
                    openings[gap] = openings.get(gap, characters) | characters
            ways = (self._b.seq(gap, written(opening, exits)) for gap, opening in openings.items())
            # An empty terminal gets no gap, or repeating it would make a gap of any length.
            return self._b.alt(EMPTY if None in exits else NOTHING, *ways)

        empty = [None] if matches.dfa.accepts("") and not matches.least else []
        return Token(self._gap_first | first, frozenset([*matches.bans.values(), *empty]), lower)

    def _whole(self, node: NodeId, first: CharSet, at: int) -> Token:
        return Token(
            self._gap_first | first, _LEAVES_NO_BAN, lambda ban, _: self._after_gap(ban, first, node, at)
        )

    def _after_gap(self, ban: CharSet, first: CharSet, node: NodeId, at: int) -> NodeId:
        gap = self._gap(ban & self._gap_first, bool(ban & first), first)
        if gap == NOTHING:
            self.blocked_at = at
        return self._b.seq(gap, node)

    def _find_gap(self, ban: CharSet, is_needed: bool, following: CharSet) -> NodeId:
        if not self._ignored:
            return NOTHING if is_needed else EMPTY
        with self._within_limits(self._syntax.ignored[0][1]):
            gap = gap_between(ban, following, self._ignored)
        if is_needed:
            gap = Dfa(gap.edges, gap.accepting - {0})
        return self._b.automaton(gap, most=MAX_GAP, exact_masks=True)

    def _ignorable(self, expression: Expression, at: int) -> Matches:
        with self._within_limits(at):
            matches = Terminal(self._syntax, expression, at).matches()
            if matches.least or matches.most:
                raise TooComplexError("its count is too great for %ignore")
        return matches

    @contextmanager
    def _within_limits(self, at: int) -> Iterator[None]:
        try:
            yield
        except TooComplexError as error:
            raise self._syntax.scanner.error(f"a terminal is too complex, since {error}", at) from None


def _first(dfa: Dfa) -> CharSet:
    return CharSet.union(members for members, _ in dfa.edges[0])


def _narrowed(matches: Matches, opening: CharSet, exits: Exits) -> Dfa:
    """The matches that start with one of `opening` and leave one of `exits`."""
    edges, start = matches.dfa.edges, len(matches.dfa.edges)
    first_edges = [(members & opening, target) for members, target in edges[0] if members & opening]
    return explore(
        start,
        lambda state: first_edges if state == start else edges[state],
        lambda state: state in matches.bans and matches.bans[state] in exits,
        max_states=start + 1,
    )
