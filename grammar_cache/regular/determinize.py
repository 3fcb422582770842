"""Turns a pattern into a deterministic automaton, lookarounds included.

This is the subset construction with two additions. A thread that passes a lookahead carries it along as
a promise about the text to come, itself a set of threads. Each lookbehind is an automaton of its own that
runs beside the threads from the start of the text.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, TooComplexError, explore
from grammar_cache.regular.nfa import MATCHED, MATCHED_FOR_GOOD, Assert, Consume, Fork, Nfa
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.syntax import ANYTHING, Concat, Loop, Pattern, anywhere


class Promise(NamedTuple):
    threads: frozenset["Thread"]
    negated: bool


Promises = frozenset[Promise]
Thread = tuple[int, Promises]
Threads = frozenset[Thread]
Behind = tuple[int, ...]
"""The state of each lookbehind's automaton, or -1 if it can match no more."""
NO_PROMISES: Promises = frozenset()
_WINNER: Thread = (MATCHED_FOR_GOOD, NO_PROMISES)


@lru_cache(maxsize=256)
def determinize(pattern: Pattern) -> Dfa:
    """The automaton of the texts that `pattern` matches from end to end."""
    return Determinizer(pattern, allow_lookahead=True).automaton()


@lru_cache(maxsize=1024)
def matches_of(pattern: str) -> Dfa | None:
    """The texts in which `pattern` is found, or None if no automaton of fair size holds them."""
    try:
        return determinize(anywhere(read_pattern(pattern)))
    except TooComplexError:
        return None


@lru_cache(maxsize=256)
def ending_in(body: Pattern) -> Dfa:
    """The texts after which a lookbehind finds `body`."""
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
        ends_in_anything = loop == ANYTHING and then in (MATCHED, MATCHED_FOR_GOOD)
        return MATCHED_FOR_GOOD if ends_in_anything else super()._emit_loop(loop, then)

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
        for place, promises in threads:
            step = self.code[place]
            if isinstance(step, Consume) and step.members.has(character):
                place = step.then
            elif place != MATCHED_FOR_GOOD:
                continue
            still_open = self._step_promises(promises, character, behind) if promises else promises
            if still_open is not None:
                reached = self._closure(place, behind)
                self.count_steps(len(reached))
                survivors.update(((at, made | still_open) for at, made in reached) if still_open else reached)
        return frozenset([_WINNER] if _WINNER in survivors else survivors)

    def _step_promises(self, promises: Promises, character: str, behind: Behind) -> Promises | None:
        still_open: Promises | None = NO_PROMISES
        for promise in promises:
            moved = Promise(self._step(promise.threads, character, behind), promise.negated)
            still_open = with_promise(still_open, moved)
        return still_open

    def _past_assertion(self, step: Assert, promises: Promises, behind: Behind) -> Promises | None:
        """A thread's promises once it has passed, or None if it cannot."""
        if step.look.ahead:
            return with_promise(promises, Promise(self._closure(step.subject, behind), step.look.negated))
        is_found = behind[step.subject] in self._behind[step.subject].accepting
        return promises if is_found != step.look.negated else None

    def _closure(self, start: int, behind: Behind) -> Threads:
        """The threads that wait for a character, or have matched, once `start` has run as far as it can."""
        if (start, behind) in self._closures:
            return self._closures[start, behind]
        seen: set[Thread] = set()
        pending = [(start, NO_PROMISES)]
        while pending:
            place, promises = thread = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self.count_steps(1)
            match self.code[place]:
                case Fork(targets):
                    pending += [(target, promises) for target in targets]
                case Assert() as step if (kept := self._past_assertion(step, promises, behind)) is not None:
                    pending.append((step.then, kept))
        waiting = frozenset(thread for thread in seen if not isinstance(self.code[thread[0]], Fork | Assert))
        self._closures[start, behind] = waiting
        return waiting


def with_promise(promises: Promises | None, promise: Promise) -> Promises | None:
    """Adds a promise unless it is already settled. None stands for a broken one."""
    if promises is None:
        return None
    if promise.threads and _WINNER not in promise.threads:
        return promises | {promise}
    return promises if bool(promise.threads) != promise.negated else None


def accepts(threads: Threads) -> bool:
    return any(
        place in (MATCHED, MATCHED_FOR_GOOD) and all(accepts(p.threads) != p.negated for p in promises)
        for place, promises in threads
    )
