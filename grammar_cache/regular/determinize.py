"""Turns a pattern into a deterministic automaton, lookarounds included.

This is the subset construction with two additions. A thread that passes a lookahead carries it along as
a promise about the text to come, itself a set of threads. Each lookbehind is an automaton of its own that
runs beside the threads from the start of the text.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, TooComplexError, explore
from grammar_cache.regular.nfa import MATCHED, MATCHED_FOR_GOOD, Assert, Consume, Fork, Nfa
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.syntax import ANYTHING, Concat, Look, Loop, Pattern, anywhere


class _Promise(NamedTuple):
    threads: frozenset["_Thread"]
    negated: bool


_Thread = tuple[int, frozenset[_Promise]]
_Threads = frozenset[_Thread]
_Behind = tuple[int | None, ...]
_NO_PROMISES: frozenset[_Promise] = frozenset()
_WINNER: _Thread = (MATCHED_FOR_GOOD, _NO_PROMISES)


@lru_cache(maxsize=256)
def determinize(pattern: Pattern) -> Dfa:
    """The automaton of the texts that `pattern` matches from end to end."""
    return _Determinizer(pattern, allow_lookahead=True).automaton()


@lru_cache(maxsize=1024)
def matches_of(pattern: str) -> Dfa | None:
    """The texts in which `pattern` is found, or None if no automaton of fair size holds them."""
    try:
        return determinize(anywhere(read_pattern(pattern)))
    except TooComplexError:
        return None


class _Determinizer(Nfa):
    def __init__(self, pattern: Pattern, allow_lookahead: bool) -> None:
        super().__init__(pattern)
        if not allow_lookahead and any(isinstance(step, Assert) and step.look.ahead for step in self.code):
            raise TooComplexError("it looks ahead inside a lookbehind")
        self._behind = [
            _Determinizer(Concat((ANYTHING, body)), allow_lookahead=False).automaton()
            for body in self.lookbehinds
        ]
        self._closures: dict[tuple[int, _Behind], _Threads] = {}

    def _emit_loop(self, loop: Loop, then: int) -> int:
        ends_in_anything = loop == ANYTHING and then in (MATCHED, MATCHED_FOR_GOOD)
        return MATCHED_FOR_GOOD if ends_in_anything else super()._emit_loop(loop, then)

    def automaton(self) -> Dfa:
        consumed = [step.members for step in self.code if isinstance(step, Consume)]
        behind_sets = [members for dfa in self._behind for edges in dfa.edges for members, _ in edges]
        classes = [(members, chr(members.edges[0])) for members in partition(consumed + behind_sets)]

        def edges_of(state: tuple[_Threads, _Behind]) -> Iterator[tuple[CharSet, tuple[_Threads, _Behind]]]:
            threads, behind = state
            for members, character in classes:
                now_behind = self._step_behind(behind, character)
                if survivors := self._step(threads, character, now_behind):
                    yield members, (survivors, now_behind)

        behind: _Behind = (0,) * len(self._behind)
        return explore((self._closure(self.start, behind), behind), edges_of, lambda s: _accepts(s[0]))

    def _step_behind(self, behind: _Behind, character: str) -> _Behind:
        return tuple(
            None if state is None else next((to for on, to in dfa.edges[state] if on.has(character)), None)
            for dfa, state in zip(self._behind, behind, strict=True)
        )

    def _step(self, threads: _Threads, character: str, behind: _Behind) -> _Threads:
        self.count_steps(len(threads))
        survivors: set[_Thread] = set()
        for place, promises in threads:
            step = self.code[place]
            if isinstance(step, Consume) and step.members.has(character):
                place = step.then
            elif place != MATCHED_FOR_GOOD:
                continue
            still_open: frozenset[_Promise] | None = _NO_PROMISES
            for promise in promises:
                moved = _Promise(self._step(promise.threads, character, behind), promise.negated)
                still_open = _with_promise(still_open, moved)
            if still_open is not None:
                reached = self._closure(place, behind)
                self.count_steps(len(reached))
                survivors.update(((at, made | still_open) for at, made in reached) if still_open else reached)
        return frozenset([_WINNER] if _WINNER in survivors else survivors)

    def _closure(self, start: int, behind: _Behind) -> _Threads:
        """The threads that wait for a character, or have matched, once `start` has run as far as it can."""
        if (start, behind) in self._closures:
            return self._closures[start, behind]
        seen: set[_Thread] = set()
        pending = [(start, _NO_PROMISES)]
        while pending:
            place, promises = thread = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self.count_steps(1)
            match self.code[place]:
                case Fork(targets):
                    pending += [(target, promises) for target in targets]
                case Assert(Look(ahead=True, negated=negated), body, then):
                    kept = _with_promise(promises, _Promise(self._closure(body, behind), negated))
                    if kept is not None:
                        pending.append((then, kept))
                case Assert(look, number, then):
                    if (behind[number] in self._behind[number].accepting) != look.negated:
                        pending.append((then, promises))
        waiting = frozenset(thread for thread in seen if not isinstance(self.code[thread[0]], Fork | Assert))
        self._closures[start, behind] = waiting
        return waiting


def _with_promise(promises: frozenset[_Promise] | None, promise: _Promise) -> frozenset[_Promise] | None:
    """Adds a promise unless it is already settled. None stands for a broken one."""
    if promises is None:
        return None
    if promise.threads and _WINNER not in promise.threads:
        return promises | {promise}
    return promises if bool(promise.threads) != promise.negated else None


def _accepts(threads: _Threads) -> bool:
    return any(
        place in (MATCHED, MATCHED_FOR_GOOD) and all(_accepts(p.threads) != p.negated for p in promises)
        for place, promises in threads
    )
