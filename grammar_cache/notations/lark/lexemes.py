"""Makes the lexemes of a Lark grammar's rules: the matches of each terminal that each boundary allows."""

from functools import cache, partial

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.free_text import JSON_OPENINGS
from grammar_cache.notations.lark.approximations import Approximations
from grammar_cache.notations.lark.boundaries import FREE, Boundaries, Boundary
from grammar_cache.notations.lark.gaps import Gaps
from grammar_cache.notations.lark.parts import Exits, Lexeme, Pair, Part, Reading
from grammar_cache.notations.lark.terminals import Terminal
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.labelled import Labelled

_JSON_FIRST = CharSet.of(JSON_OPENINGS)
_BLOCKED = Reading(frozenset(), lambda _: NOTHING)


class Lexemes:
    def __init__(
        self,
        builder: GrammarBuilder,
        approximations: Approximations,
        boundaries: Boundaries,
        ignored: list[Terminal],
    ) -> None:
        self._b = builder
        self._approximations = approximations
        self._boundaries = boundaries
        self._across = cache(self._find_across)
        self._whole = cache(_whole)
        self._gap = Gaps(
            approximations, lambda boundary: [self._matches(each, boundary) for each in ignored]
        ).gap
        self.blocked_at: int | None = None
        """The offset of a terminal that could not follow another, with or without a gap."""

    def after_gap(self, part: Part) -> Part:
        return Pair(self._gap, part)

    def text(self, text: str, at: int) -> Lexeme:
        node = self._b.text(text)

        def after(boundary: Boundary) -> Reading:
            onward = self._boundaries.after_text(boundary, text)
            return self._whole(node, onward) if onward else self._blocked(boundary, at)

        return Lexeme(after)

    def end(self) -> Lexeme:
        reading = _whole(EMPTY, self._boundaries.start)
        return Lexeme(lambda boundary: reading if self._boundaries.may_end(boundary) else _BLOCKED)

    def json(self, value: NodeId, at: int) -> Lexeme:
        @cache
        def first() -> CharSet:
            grammar = self._b.build(value)
            return grammar.first[value] if grammar else _JSON_FIRST

        def after(boundary: Boundary) -> Reading:
            # `first()` takes a pass over the grammar, so call it only if some JSON start clashes.
            fits = self._boundaries.allows_any(boundary, _JSON_FIRST) or self._boundaries.allows_any(
                boundary, first()
            )
            return self._whole(value, self._boundaries.start) if fits else self._blocked(boundary, at)

        return Lexeme(after)

    def terminal(self, terminal: Terminal) -> Lexeme:
        """The terminal's lexeme, without its empty match if it has one."""

        def lower(matches: Labelled[Boundary], exits: Exits) -> NodeId:
            with terminal.within_limits():
                return self._approximations.automaton(
                    matches.where(exits.__contains__), terminal.least, terminal.most
                )

        @cache
        def reading(matches: Labelled[Boundary]) -> Reading:
            return Reading(frozenset(filter(None, matches.labels)), cache(partial(lower, matches)))

        def after(boundary: Boundary) -> Reading:
            matches = self._matches(terminal, boundary)
            return reading(matches) if any(matches.labels) else self._blocked(boundary, terminal.at)

        return Lexeme(after, terminal.is_wordy)

    def _matches(self, terminal: Terminal, boundary: Boundary) -> Labelled[Boundary]:
        is_free = self._boundaries.allows_any(
            boundary, terminal.matches(self._boundaries.before(boundary)).first
        )
        return self._across(terminal, boundary._replace(guard=FREE) if is_free else boundary)

    def _find_across(self, terminal: Terminal, boundary: Boundary) -> Labelled[Boundary]:
        return self._boundaries.across(boundary, terminal.matches(self._boundaries.before(boundary)))

    def _blocked(self, boundary: Boundary, at: int) -> Reading:
        if not any(self._gap.after(boundary).exits):
            self.blocked_at = at
        return _BLOCKED


def _whole(node: NodeId, leaves: Boundary) -> Reading:
    return Reading(frozenset({leaves}), lambda exits: node if leaves in exits else NOTHING)
