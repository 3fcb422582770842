"""Boundaries between terminals: what the text on one side requires of the text on the other.

In `NAME NAME`, Lark reads "ab" as one name, so "a" then "b" is no sentence. The first name leaves a *guard*,
a DFA over the following text, which here says that no letter comes next. A guard may look past the next
terminal, which then passes the rest of the guard on. A lookbehind that reaches before its own terminal looks
across the same boundary, the other way.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from grammar_cache.regular.charset import ANY_CHARACTER, CharSet, partition
from grammar_cache.regular.determinize import Behind, ending_in, step_behind
from grammar_cache.regular.labelled import Labelled, explore_labelled
from grammar_cache.regular.preference import Guard
from grammar_cache.regular.syntax import Pattern

MAX_GUARDS = 500

FREE = 0
"""The number of the guard that lets any text follow."""
_ANY_TEXT: Guard = Labelled((((ANY_CHARACTER, 0),),), (True,))


class Boundary(NamedTuple):
    guard: int
    """The number of the guard on the following text."""
    behind: Behind
    """The state of each lookbehind's DFA after the preceding text."""


class TooManyGuardsError(Exception):
    """Exact guards would make the grammar too large."""


class Boundaries:
    def __init__(self, lookbehinds: list[Pattern], is_exact: bool) -> None:
        """Unless `is_exact`, a guard refuses every character that would leave it undecided."""
        self.start = Boundary(FREE, (0,) * len(lookbehinds))
        self._lookbehinds = lookbehinds
        self.is_exact = is_exact
        self._guards = [_ANY_TEXT]
        self._numbers = {_ANY_TEXT: FREE}
        self._moves = cache(self._find_moves)
        self._both = cache(self._find_both)

    def before(self, boundary: Boundary) -> dict[Pattern, int]:
        return dict(zip(self._lookbehinds, boundary.behind, strict=True))

    def may_end(self, boundary: Boundary) -> bool:
        return bool(self._guards[boundary.guard].labels[0])

    def allows_any(self, boundary: Boundary, first: CharSet) -> bool:
        """Whether the guard accepts every text that starts with a character of `first`."""
        return any(to.guard == FREE and members & first == first for members, to in self._moves(boundary))

    def after_text(self, boundary: Boundary, text: str) -> Boundary | None:
        for character in text:
            onward = next((to for members, to in self._moves(boundary) if members.has(character)), None)
            if onward is None:
                return None
            boundary = onward
        return boundary

    def across(self, boundary: Boundary, matches: Labelled[Guard]) -> Labelled[Boundary]:
        """The non-empty `matches` that may follow `boundary`, each labelled with the boundary after it."""

        def edges_of(state: tuple[int, Boundary | None]) -> Iterator[tuple[CharSet, tuple[int, Boundary]]]:
            for members, target in matches.edges[state[0]]:
                for allowed, onward in self._moves(state[1] or boundary):
                    if shared := members & allowed:
                        yield shared, (target, onward)

        def leaves(state: tuple[int, Boundary | None]) -> Boundary | None:
            own, passed_on = matches.labels[state[0]], state[1]
            if own is None or passed_on is None:
                return None
            guard = self._both(self._number(own), passed_on.guard)
            return None if guard is None else Boundary(guard, passed_on.behind)

        start: tuple[int, Boundary | None] = 0, None
        return explore_labelled(start, edges_of, leaves, max_states=MAX_GUARDS + 4 * len(matches.edges))

    def _number(self, guard: Guard) -> int:
        if guard not in self._numbers:
            if self.is_exact and len(self._guards) > MAX_GUARDS:
                raise TooManyGuardsError
            self._numbers[guard] = len(self._guards)
            self._guards.append(guard)
        return self._numbers[guard]

    def _find_moves(self, boundary: Boundary) -> list[tuple[CharSet, Boundary]]:
        guard, automata = self._guards[boundary.guard], list(map(ending_in, self._lookbehinds))
        classes = partition(members for dfa in automata for edges in dfa.edges for members, _ in edges)
        moves = []
        for members, state in guard.edges[0]:
            rest = self._number(explore_labelled(state, guard.edges.__getitem__, guard.labels.__getitem__))
            if self.is_exact or rest == FREE:
                moves += [
                    (shared, Boundary(rest, step_behind(automata, boundary.behind, chr(shared.edges[0]))))
                    for characters in classes
                    if (shared := members & characters)
                ]
        return moves

    def _find_both(self, one: int, other: int) -> int | None:
        """The intersection of two guards, or None if it is empty."""
        left, right = self._guards[one], self._guards[other]

        def edges_of(pair: tuple[int, int]) -> Iterator[tuple[CharSet, tuple[int, int]]]:
            for members, left_target in left.edges[pair[0]]:
                for others, right_target in right.edges[pair[1]]:
                    if shared := members & others:
                        yield shared, (left_target, right_target)

        both = explore_labelled((0, 0), edges_of, lambda pair: left.labels[pair[0]] and right.labels[pair[1]])
        return self._number(both) if any(both.labels) else None
