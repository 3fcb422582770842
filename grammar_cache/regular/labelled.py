"""Minimal DFAs that map each accepted text to a label (Moore machines)."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import MAX_STATES, Dfa, Edges, State, distances_to, explore, reach

Label = TypeVar("Label", bound=Hashable)

_Outgoing = tuple[tuple[CharSet, int], ...]


@dataclass(frozen=True)
class Labelled(Generic[Label]):
    """State 0 is the start. Two automata are equal exactly if they give every text the same label."""

    edges: Edges
    labels: tuple[Label | None, ...]
    """The label of each state, or None if the state does not accept."""

    @property
    def first(self) -> CharSet:
        return CharSet.union(members for members, _ in self.edges[0])

    def can_start(self, text: str) -> bool:
        states = [0]
        for character in text:
            states = [to for state in states for members, to in self.edges[state] if members.has(character)]
        return bool(states)

    def where(self, is_wanted: Callable[[Label], bool]) -> Dfa:
        accepting = {
            state for state, label in enumerate(self.labels) if label is not None and is_wanted(label)
        }
        return explore(0, self.edges.__getitem__, accepting.__contains__, len(self.edges))


def explore_labelled(
    start: State,
    edges_of: Callable[[State], Iterable[tuple[CharSet, State]]],
    label_of: Callable[[State], Label | None],
    max_states: int = MAX_STATES,
) -> Labelled[Label]:
    states, edges = reach(start, edges_of, max_states)
    labels = list(map(label_of, states))
    live = distances_to((state for state, label in enumerate(labels) if label is not None), edges)
    outgoing = {
        state: tuple((CharSet.union(sets), to) for to, sets in edges[state].items() if to in live)
        for state in {0, *live}
    }
    block_of = _blocks(outgoing, labels)
    member = {block: state for state, block in block_of.items()}

    def edges_of_block(block: int) -> Iterator[tuple[CharSet, int]]:
        return iter(_by_block(outgoing[member[block]], block_of))

    # Sorted edges make the numbering depend on nothing but the texts and their labels.
    blocks, merged = reach(block_of[0], edges_of_block, max_states)
    return Labelled(
        tuple(tuple((sets[0], to) for to, sets in each.items()) for each in merged),
        tuple(labels[member[block]] for block in blocks),
    )


def _blocks(outgoing: Mapping[int, _Outgoing], labels: list[Label | None]) -> dict[int, int]:
    """Minimisation: gives the same block number to states that no text tells apart.

    This is Moore's refinement, but each round looks only at the states whose targets have just changed block.
    """
    sources: dict[int, set[int]] = {state: set() for state in outgoing}
    for state, edges in outgoing.items():
        for _, target in edges:
            sources[target].add(state)
    block_of, sizes, stale = dict.fromkeys(outgoing, 0), [len(outgoing)], set(outgoing)
    while stale:
        alike: dict[tuple[int, Label | None, _Outgoing], list[int]] = {}
        for state in stale:
            key = block_of[state], labels[state], _by_block(outgoing[state], block_of)
            alike.setdefault(key, []).append(state)
        stale = set()
        for group in sorted(alike.values(), key=len):
            if len(group) < sizes[block := block_of[group[0]]]:  # the last group keeps the number
                sizes[block] -= len(group)
                block_of.update(dict.fromkeys(group, len(sizes)))
                sizes.append(len(group))
                stale.update(*(sources[state] for state in group))
    return block_of


def _by_block(edges: _Outgoing, block_of: Mapping[int, int]) -> _Outgoing:
    merged: dict[int, CharSet] = {}
    for members, target in edges:
        block = block_of[target]
        merged[block] = merged[block] | members if block in merged else members
    return tuple(sorted((members, block) for block, members in merged.items()))
