"""Compiles a pattern to a DFA, lookarounds included.

This is the subset construction with two additions. An NFA thread that passes a lookahead carries it along, as
a set of threads of its own, until the text settles it. Each lookbehind is a separate DFA that runs beside the
threads from the start of the text.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, TooComplexError, explore
from grammar_cache.regular.nfa import MATCHED, MATCHED_PREFIX, Assert, Consume, Fork, Nfa
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.syntax import ANYTHING, Concat, Loop, Pattern, anywhere


class OpenLookahead(NamedTuple):
    """A lookahead that the text so far has not settled."""

    threads: frozenset["Thread"]
    negated: bool


Lookaheads = frozenset[OpenLookahead]
Thread = tuple[int, Lookaheads]
Threads = frozenset[Thread]
Behind = tuple[int, ...]
"""The state of each lookbehind's DFA, or -1 if that DFA can no longer match."""
NO_LOOKAHEADS: Lookaheads = frozenset()
_CERTAIN_MATCH: Thread = (MATCHED_PREFIX, NO_LOOKAHEADS)


@lru_cache(maxsize=256)
def determinize(pattern: Pattern) -> Dfa:
    """The DFA of the texts that `pattern` matches in full."""
    return Determinizer(pattern, allow_lookahead=True).automaton()


@lru_cache(maxsize=1024)
def matches_of(pattern: str) -> Dfa | None:
    """The DFA of the texts in which `pattern` is found. None if there is none within the limits."""
    try:
        return determinize(anywhere(read_pattern(pattern)))
    except TooComplexError:
        return None


@lru_cache(maxsize=256)
def ending_in(body: Pattern) -> Dfa:
    """The DFA of the texts that end in `body`, which is what a lookbehind tests."""
    return Determinizer(Concat((ANYTHING, body)), allow_lookahead=False).automaton()


def step_behind(automata: Sequence[Dfa], behind: Behind, character: str) -> Behind:
    return tuple(
        state if state < 0 else next((to for on, to in dfa.edges[state] if on.has(character)), -1)
        for dfa, state in zip(automata, behind, strict=True)
    )


class Determinizer(Nfa):
    def __init__(self, pattern: Pattern, allow_lookahead: bool) -> None:
        super().__init__(pattern)
        if not allow_lookahead and any(isinstance(step, Assert) and step.look.ahead for step in self.code):
            raise TooComplexError("it looks ahead inside a lookbehind")
        self._behind = list(map(ending_in, self.lookbehinds))
        consumed = [step.members for step in self.code if isinstance(step, Consume)]
        behind_sets = [members for dfa in self._behind for edges in dfa.edges for members, _ in edges]
        self._classes = [(members, chr(members.edges[0])) for members in partition(consumed + behind_sets)]
        self._closures: dict[tuple[int, Behind], Threads] = {}

    def _emit_loop(self, loop: Loop, then: int) -> int:
        ends_in_anything = loop == ANYTHING and then in (MATCHED, MATCHED_PREFIX)
        return MATCHED_PREFIX if ends_in_anything else super()._emit_loop(loop, then)

    def automaton(self) -> Dfa:
        behind: Behind = (0,) * len(self._behind)
        return explore((self._closure(self.start, behind), behind), self._edges_of, lambda s: accepts(s[0]))

    def _edges_of(self, state: tuple[Threads, Behind]) -> Iterator[tuple[CharSet, tuple[Threads, Behind]]]:
        threads, behind = state
        for members, character in self._classes:
            now_behind = step_behind(self._behind, behind, character)
            if survivors := self._step(threads, character, now_behind):
                yield members, (survivors, now_behind)

    def _step(self, threads: Threads, character: str, behind: Behind) -> Threads:
        self.count_steps(len(threads))
        survivors: set[Thread] = set()
        for place, lookaheads in threads:
            step = self.code[place]
            if isinstance(step, Consume) and step.members.has(character):
                place = step.then
            elif place != MATCHED_PREFIX:
                continue
            still_open = self._step_lookaheads(lookaheads, character, behind) if lookaheads else lookaheads
            if still_open is not None:
                reached = self._closure(place, behind)
                self.count_steps(len(reached))
                survivors.update(((at, made | still_open) for at, made in reached) if still_open else reached)
        return frozenset([_CERTAIN_MATCH] if _CERTAIN_MATCH in survivors else survivors)

    def _step_lookaheads(self, lookaheads: Lookaheads, character: str, behind: Behind) -> Lookaheads | None:
        still_open: Lookaheads | None = NO_LOOKAHEADS
        for lookahead in lookaheads:
            moved = OpenLookahead(self._step(lookahead.threads, character, behind), lookahead.negated)
            still_open = with_lookahead(still_open, moved)
        return still_open

    def _past_assertion(self, step: Assert, lookaheads: Lookaheads, behind: Behind) -> Lookaheads | None:
        """A thread's open lookaheads after the assertion, or None if the assertion fails."""
        if step.look.ahead:
            return with_lookahead(
                lookaheads, OpenLookahead(self._closure(step.subject, behind), step.look.negated)
            )
        is_found = behind[step.subject] in self._behind[step.subject].accepting
        return lookaheads if is_found != step.look.negated else None

    def _closure(self, start: int, behind: Behind) -> Threads:
        """The epsilon closure of `start`: the threads that wait for a character, or have matched."""
        if (start, behind) in self._closures:
            return self._closures[start, behind]
        seen: set[Thread] = set()
        pending = [(start, NO_LOOKAHEADS)]
        while pending:
            place, lookaheads = thread = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self.count_steps(1)
            match self.code[place]:
                case Fork(targets):
                    pending += [(target, lookaheads) for target in targets]
                case Assert() as step if (kept := self._past_assertion(step, lookaheads, behind)) is not None:
                    pending.append((step.then, kept))
        waiting = frozenset(thread for thread in seen if not isinstance(self.code[thread[0]], Fork | Assert))
        self._closures[start, behind] = waiting
        return waiting


def with_lookahead(lookaheads: Lookaheads | None, lookahead: OpenLookahead) -> Lookaheads | None:
    """Adds a lookahead unless it is already settled. None means that a lookahead has failed."""
    if lookaheads is None:
        return None
    if lookahead.threads and _CERTAIN_MATCH not in lookahead.threads:
        return lookaheads | {lookahead}
    return lookaheads if bool(lookahead.threads) != lookahead.negated else None


def accepts(threads: Threads) -> bool:
    return any(
        place in (MATCHED, MATCHED_PREFIX) and all(accepts(p.threads) != p.negated for p in lookaheads)
        for place, lookaheads in threads
    )
