"""The match that Python's `re` finds at one place: the first in order of preference, not the longest.

Whether a text is that match can depend on what comes after it. `[a-z]+` matches "ab" only if no letter
follows, and `a(?=b)` matches "a" only if "b" does. So each match comes with a guard on the rest of the text.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.determinize import (
    NO_LOOKAHEADS,
    Behind,
    Determinizer,
    OpenLookahead,
    Thread,
    Threads,
    accepts,
    step_behind,
    with_lookahead,
)
from grammar_cache.regular.labelled import Labelled, explore_labelled
from grammar_cache.regular.nfa import MATCHED, MATCHED_PREFIX, Assert, Consume, Fork, Nfa
from grammar_cache.regular.syntax import Loop, Pattern

Guard = Labelled[bool]
"""The texts that may follow a match, up to the end of the input."""

_State = tuple[tuple[Thread, ...], Behind]
"""The threads in order of preference, and the states of the lookbehinds."""


def preferred_matches(pattern: Pattern, before: Mapping[Pattern, int]) -> Labelled[Guard]:
    """Labels each text that `re.match` may return with its guard.

    `before` maps a lookbehind's body to the state of its `ending_in` DFA after the earlier text, where that
    matters.
    """
    return _Matcher(pattern).matches(before)


class _Matcher(Determinizer):
    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern, allow_lookahead=True)
        self.code[MATCHED] = Fork([MATCHED_PREFIX])  # the text goes on after a match
        self._matched_earlier = len(self.code)
        """The instruction for a match that has ended, but still has open lookaheads."""
        self.code.append(None)
        self._guard = cache(self._find_guard)

    def _emit_loop(self, loop: Loop, then: int) -> int:
        """Skips the shortcut for a final `.*`, since here it matters where the match ends."""
        return Nfa._emit_loop(self, loop, then)

    def matches(self, before: Mapping[Pattern, int]) -> Labelled[Guard]:
        behind = tuple(before.get(body, 0) for body in self.lookbehinds)
        start = self._in_order([(self.start, NO_LOOKAHEADS)], behind), behind
        return explore_labelled(start, self._ordered_edges_of, self._guard_at)

    def _ordered_edges_of(self, state: _State) -> Iterator[tuple[CharSet, _State]]:
        threads, behind = state
        for members, character in self._classes:
            self.count_steps(len(threads))
            now_behind, moved = step_behind(self._behind, behind, character), []
            for place, lookaheads in threads:
                if not isinstance(step := self.code[place], Consume):
                    place = self._matched_earlier
                elif step.members.has(character):
                    place = step.then
                else:
                    continue
                if (still_open := self._step_lookaheads(lookaheads, character, now_behind)) is not None:
                    moved.append((place, still_open))
            if survivors := self._in_order(moved, now_behind):
                yield members, (survivors, now_behind)

    def _in_order(self, starts: list[Thread], behind: Behind) -> tuple[Thread, ...]:
        """Runs each thread up to its next character. A certain match drops all less preferred threads."""
        threads: list[Thread] = []
        seen, pending = set(), starts[::-1]
        while pending:
            self.count_steps(1)
            place, lookaheads = thread = pending.pop()
            match self.code[place]:
                case Fork(loop_exit=int(loop_exit)) if thread in seen:
                    pending.append((loop_exit, lookaheads))  # an empty iteration ends the loop
                case _ if thread in seen:
                    pass
                case Fork(targets):
                    pending += [(target, lookaheads) for target in reversed(targets)]
                case Assert() as step:
                    if (kept := self._past_assertion(step, lookaheads, behind)) is not None:
                        pending.append((step.then, kept))
                case step:
                    threads.append(thread)
                    if step is None and not lookaheads:
                        break
            seen.add(thread)
        while threads and threads[-1][0] == self._matched_earlier:
            threads.pop()  # no less preferred thread is left for it to block
        return tuple(threads)

    def _guard_at(self, state: _State) -> Guard | None:
        """A match stands if its lookaheads hold, and no more preferred thread ever matches."""
        threads, behind = state
        rivals = [(MATCHED_PREFIX if at == self._matched_earlier else at, made) for at, made in threads]
        winners = frozenset(
            (place, kept)
            for rank, (place, lookaheads) in enumerate(threads)
            if place == MATCHED_PREFIX
            and (kept := with_lookahead(lookaheads, OpenLookahead(frozenset(rivals[:rank]), negated=True)))
            is not None
        )
        return self._guard(winners, behind) if winners else None

    def _find_guard(self, winners: Threads, behind: Behind) -> Guard | None:
        guard: Guard = explore_labelled((winners, behind), self._edges_of, lambda s: accepts(s[0]) or None)
        return guard if any(guard.labels) else None
