"""The match that Python's `re`, and so Lark, finds: the first in order of preference, not the longest."""

from collections.abc import Iterator
from dataclasses import dataclass

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.determinize import MAX_INSTRUCTIONS, MAX_THREAD_STEPS
from grammar_cache.regular.dfa import Dfa, TooComplexError, explore
from grammar_cache.regular.syntax import Concat, Either, Group, Loop, Pattern

_MATCHED = 0

_Threads = tuple[int, ...]
"""Places in the program, the preferred one first."""


@dataclass(frozen=True)
class LazyLoop(Loop):
    """Prefers to stop."""


def preferred_matches(pattern: Pattern) -> Dfa:
    """An automaton whose last accepting state along a text is where the match ends."""
    return _Program(pattern).automaton()


class _Program:
    def __init__(self, pattern: Pattern) -> None:
        self._consumes: dict[int, tuple[CharSet, int]] = {}
        self._forks: dict[int, list[int]] = {}
        self._loop_exits: dict[int, int] = {}
        self._last_place = _MATCHED
        self._steps = 0
        self._start = self._emit(pattern, _MATCHED)

    def _new_place(self) -> int:
        self._last_place += 1
        if self._last_place > MAX_INSTRUCTIONS:
            raise TooComplexError(f"it unrolls to more than {MAX_INSTRUCTIONS:,} steps")
        return self._last_place

    def _fork(self, *targets: int) -> int:
        self._forks[place := self._new_place()] = list(targets)
        return place

    def _emit(self, pattern: Pattern, then: int) -> int:
        match pattern:
            case CharSet():
                self._consumes[place := self._new_place()] = pattern, then
                return place
            case Group(body):
                return self._emit(body, then)
            case Concat(parts):
                for part in reversed(parts):
                    then = self._emit(part, then)
                return then if parts else self._fork(then)
            case Either(options):
                return self._fork(*(self._emit(option, then) for option in options))
            case Loop():
                return self._emit_loop(pattern, then)
        raise TooComplexError("it is not a plain pattern")

    def _emit_loop(self, loop: Loop, then: int) -> int:
        order = -1 if isinstance(loop, LazyLoop) else 1
        if loop.max is None:
            start = self._fork()
            self._forks[start] += [self._emit(loop.body, start), then][::order]
            self._loop_exits[start] = then
        else:
            start = then if loop.max else self._fork(then)
            for _ in range(loop.max - loop.min):
                start = self._fork(*[self._emit(loop.body, start), then][::order])
        for _ in range(loop.min):
            start = self._emit(loop.body, start)
        return start

    def automaton(self) -> Dfa:
        classes = partition(members for members, _ in self._consumes.values())

        def edges_of(threads: _Threads) -> Iterator[tuple[CharSet, _Threads]]:
            waiting = [self._consumes[place] for place in threads if place != _MATCHED]
            for characters in classes:
                self._count(len(waiting))
                sample = chr(characters.edges[0])
                if moved := [then for members, then in waiting if members.has(sample)]:
                    yield characters, self._closure(moved)

        return explore(self._closure([self._start]), edges_of, lambda threads: _MATCHED in threads)

    def _closure(self, places: list[int]) -> _Threads:
        """Runs each place up to its next character. A match ends all the threads that it is preferred to."""
        threads, seen, pending = [], set(), places[::-1]
        while pending and _MATCHED not in seen:
            self._count(1)
            place = pending.pop()
            if place not in seen:
                seen.add(place)
                pending += reversed(self._forks.get(place, ()))
                if place not in self._forks:
                    threads.append(place)
            elif place in self._loop_exits:  # a round that matched nothing is a loop's last
                pending.append(self._loop_exits[place])
        return tuple(threads)

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_THREAD_STEPS:
            raise TooComplexError("its automaton takes too long to build")
