"""The match that Python's `re`, and so Lark, finds: the first in order of preference, not the longest."""

from collections.abc import Iterator

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, explore
from grammar_cache.regular.nfa import MATCHED, Consume, Fork, Nfa
from grammar_cache.regular.syntax import Pattern

_Threads = tuple[int, ...]
"""Places in the program, the preferred one first."""


def preferred_matches(pattern: Pattern) -> Dfa:
    """An automaton whose last accepting state along a text is where the match ends."""
    nfa = Nfa(pattern)
    classes = partition(step.members for step in nfa.code if isinstance(step, Consume))

    def edges_of(threads: _Threads) -> Iterator[tuple[CharSet, _Threads]]:
        waiting = [step for place in threads if isinstance(step := nfa.code[place], Consume)]
        for characters in classes:
            nfa.count_steps(len(waiting))
            sample = chr(characters.edges[0])
            if moved := [step.then for step in waiting if step.members.has(sample)]:
                yield characters, _closure(nfa, moved)

    return explore(_closure(nfa, [nfa.start]), edges_of, lambda threads: MATCHED in threads)


def _closure(nfa: Nfa, places: list[int]) -> _Threads:
    """Runs each place up to its next character. A match ends all the threads that it is preferred to."""
    threads, seen, pending = [], set(), places[::-1]
    while pending and MATCHED not in seen:
        nfa.count_steps(1)
        step = nfa.code[place := pending.pop()]
        if isinstance(step, Fork) and place not in seen:
            pending += reversed(step.targets)
        elif isinstance(step, Fork) and step.loop_exit is not None:
            pending.append(step.loop_exit)  # a round that matched nothing is a loop's last
        elif place not in seen:
            threads.append(place)
        seen.add(place)
    return tuple(threads)
