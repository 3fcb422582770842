"""Deterministic finite automata over characters."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from grammar_cache.regular.charset import ANY_CHARACTER, CharSet

MAX_STATES = 5_000

State = TypeVar("State", bound=Hashable)
Edges = tuple[tuple[tuple[CharSet, int], ...], ...]
"""For each state, its transitions: a set of characters and a target state."""


class TooComplexError(Exception):
    """The language is not regular, or its automaton would pass the limits."""


@dataclass(frozen=True, eq=False)
class Dfa:
    """State 0 is the start. There are no dead states: every edge leads towards an accepting state."""

    edges: Edges
    accepting: frozenset[int]

    @property
    def is_empty(self) -> bool:
        return not self.accepting

    def accepts(self, text: str) -> bool:
        state = 0
        for character in text:
            for members, target in self.edges[state]:
                if members.has(character):
                    state = target
                    break
            else:
                return False
        return state in self.accepting

    def __and__(self, other: "Dfa") -> "Dfa":
        if self is ANY_TEXT or other is ANY_TEXT:
            return other if self is ANY_TEXT else self

        def edges_of(pair: tuple[int, int]) -> Iterator[tuple[CharSet, tuple[int, int]]]:
            for left, left_target in self.edges[pair[0]]:
                for right, right_target in other.edges[pair[1]]:
                    if shared := left & right:
                        yield shared, (left_target, right_target)

        return explore(
            (0, 0), edges_of, lambda pair: pair[0] in self.accepting and pair[1] in other.accepting
        )

    def __invert__(self) -> "Dfa":
        rejected = -1

        def edges_of(state: int) -> Iterator[tuple[CharSet, int]]:
            edges = () if state == rejected else self.edges[state]
            yield from edges
            if others := ~CharSet.union(members for members, _ in edges):
                yield others, rejected

        return explore(0, edges_of, lambda state: state not in self.accepting)


ANY_TEXT = Dfa((((ANY_CHARACTER, 0),),), frozenset({0}))


def one_of(texts: Iterable[str]) -> Dfa:
    whole = set(texts)
    following: dict[str, set[str]] = {}
    for text in whole:
        for length in range(len(text)):
            following.setdefault(text[:length], set()).add(text[length])
    return explore(
        "",
        lambda prefix: ((CharSet.of(c), prefix + c) for c in sorted(following.get(prefix, ()))),
        whole.__contains__,
        max_states=len(following) + len(whole) + 1,  # a trie grows only as its texts do
    )


def explore(
    start: State,
    edges_of: Callable[[State], Iterable[tuple[CharSet, State]]],
    accepts: Callable[[State], bool],
    max_states: int = MAX_STATES,
) -> Dfa:
    """Builds the automaton of all states that can be reached from `start` and lead to acceptance."""
    states, edges = reach(start, edges_of, max_states)
    return _trimmed(edges, {number for number, state in enumerate(states) if accepts(state)})


def reach(
    start: State, edges_of: Callable[[State], Iterable[tuple[CharSet, State]]], max_states: int
) -> tuple[list[State], list[dict[int, list[CharSet]]]]:
    """The states reachable from `start`, breadth first, and each state's edges by their target's number."""
    numbers = {start: 0}
    queue = deque([start])
    edges: list[dict[int, list[CharSet]]] = []
    while queue:
        by_target: dict[int, list[CharSet]] = {}
        for members, target in edges_of(queue.popleft()):
            if target not in numbers:
                numbers[target] = len(numbers)
                queue.append(target)
            by_target.setdefault(numbers[target], []).append(members)
        edges.append(by_target)
        if len(numbers) > max_states:
            raise TooComplexError(f"its automaton has more than {max_states:,} states")
    return list(numbers), edges


def distances_to(accepting: Iterable[int], targets: Sequence[Iterable[int]]) -> dict[int, int]:
    """The fewest steps to acceptance from each live state. `targets` lists each state's successors."""
    sources: list[list[int]] = [[] for _ in targets]
    for source, onward in enumerate(targets):
        for target in onward:
            sources[target].append(source)
    distance = dict.fromkeys(accepting, 0)
    for state in (queue := list(distance)):
        for source in sources[state]:
            if source not in distance:
                distance[source] = distance[state] + 1
                queue.append(source)
    return distance


def _trimmed(edges: list[dict[int, list[CharSet]]], accepting: set[int]) -> Dfa:
    live = distances_to(accepting, edges).keys()
    numbers = {state: number for number, state in enumerate(sorted(live | {0}))}
    kept = (
        [(CharSet.union(sets), numbers[to]) for to, sets in edges[s].items() if to in live] for s in numbers
    )
    return Dfa(tuple(map(tuple, kept)), frozenset(numbers[state] for state in accepting))
