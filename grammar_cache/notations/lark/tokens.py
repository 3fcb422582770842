"""Makes the tokens of a Lark grammar's rules: the matches of each terminal that each seam allows."""

from functools import cache, partial

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.free_text import JSON_OPENINGS
from grammar_cache.notations.lark.approximations import Approximations
from grammar_cache.notations.lark.gaps import Gaps
from grammar_cache.notations.lark.parts import Exits, Pair, Part, Reading, Token
from grammar_cache.notations.lark.seams import FREE, Seam, Seams
from grammar_cache.notations.lark.terminals import Terminal
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.labelled import Labelled

_JSON_FIRST = CharSet.of(JSON_OPENINGS)
_BLOCKED = Reading(frozenset(), lambda _: NOTHING)


class Tokens:
    def __init__(
        self, builder: GrammarBuilder, approximations: Approximations, seams: Seams, ignored: list[Terminal]
    ) -> None:
        self._b = builder
        self._approximations = approximations
        self._seams = seams
        self._across = cache(self._find_across)
        self._whole = cache(_whole)
        self._gap = Gaps(approximations, lambda seam: [self._matches(each, seam) for each in ignored]).gap
        self.blocked_at: int | None = None
        """The offset of a terminal that could not follow another, with or without a gap."""

    def after_gap(self, part: Part) -> Part:
        return Pair(self._gap, part)

    def text(self, text: str, at: int) -> Token:
        node = self._b.text(text)

        def after(seam: Seam) -> Reading:
            onward = self._seams.after_text(seam, text)
            return self._whole(node, onward) if onward else self._blocked(seam, at)

        return Token(after)

    def end(self) -> Token:
        reading = _whole(EMPTY, self._seams.start)
        return Token(lambda seam: reading if self._seams.may_end(seam) else _BLOCKED)

    def json(self, value: NodeId, at: int) -> Token:
        @cache
        def first() -> CharSet:
            grammar = self._b.build(value)
            return grammar.first[value] if grammar else _JSON_FIRST

        def after(seam: Seam) -> Reading:
            # `first()` takes a pass over the grammar, so call it only if some JSON start clashes.
            fits = self._seams.ignores(seam, _JSON_FIRST) or self._seams.ignores(seam, first())
            return self._whole(value, self._seams.start) if fits else self._blocked(seam, at)

        return Token(after)

    def terminal(self, terminal: Terminal) -> Token:
        """The terminal's token, without its empty match if it has one."""

        def lower(matches: Labelled[Seam], exits: Exits) -> NodeId:
            with terminal.within_limits():
                return self._approximations.automaton(
                    matches.where(exits.__contains__), terminal.least, terminal.most
                )

        @cache
        def reading(matches: Labelled[Seam]) -> Reading:
            return Reading(frozenset(filter(None, matches.labels)), cache(partial(lower, matches)))

        def after(seam: Seam) -> Reading:
            matches = self._matches(terminal, seam)
            return reading(matches) if any(matches.labels) else self._blocked(seam, terminal.at)

        return Token(after, terminal.is_wordy)

    def _matches(self, terminal: Terminal, seam: Seam) -> Labelled[Seam]:
        is_free = self._seams.ignores(seam, terminal.matches(self._seams.before(seam)).first)
        return self._across(terminal, seam._replace(guard=FREE) if is_free else seam)

    def _find_across(self, terminal: Terminal, seam: Seam) -> Labelled[Seam]:
        return self._seams.across(seam, terminal.matches(self._seams.before(seam)))

    def _blocked(self, seam: Seam, at: int) -> Reading:
        if not any(self._gap.after(seam).exits):
            self.blocked_at = at
        return _BLOCKED


def _whole(node: NodeId, leaves: Seam) -> Reading:
    return Reading(frozenset({leaves}), lambda exits: node if leaves in exits else NOTHING)
