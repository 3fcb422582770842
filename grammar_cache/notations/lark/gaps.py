"""Lowers gaps: the text that a Lark grammar's `%ignore` allows between terminals."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.lark.approximations import Approximations
from grammar_cache.notations.lark.boundaries import Boundary
from grammar_cache.notations.lark.parts import PASSES_ON, Exits, Gap, Reading
from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.labelled import Labelled, explore_labelled

MAX_GAP = 100
"""In characters, so that a model cannot write whitespace for ever."""

_Threads = frozenset[tuple[int, int]]
"""The ignored terminals that the gap's last piece may be: each one's number and DFA state."""
_Runs = Labelled[frozenset[Boundary]]


class Gaps:
    def __init__(
        self, approximations: Approximations, pieces_after: Callable[[Boundary], list[Labelled[Boundary]]]
    ) -> None:
        """`pieces_after` gives each ignored terminal's matches after a boundary."""
        self._approximations = approximations
        self._pieces_after = pieces_after
        self._pieces: list[Labelled[Boundary]] = []
        self._numbers: dict[Labelled[Boundary], int] = {}
        self._starts = cache(self._find_starts)
        self._reading = cache(self._find_reading)
        self.gap = Gap(lambda boundary: self._reading(self._starts(boundary)))

    def _find_starts(self, boundary: Boundary) -> _Threads:
        pieces = self._pieces_after(boundary)
        for piece in pieces:
            if self._numbers.setdefault(piece, len(self._pieces)) == len(self._pieces):
                self._pieces.append(piece)
        return frozenset((self._numbers[piece], 0) for piece in pieces)

    def _find_reading(self, starts: _Threads) -> Reading:
        runs = explore_labelled(starts, self._edges_of, lambda threads: self._exits(threads) or None)
        return Reading(PASSES_ON.union(*filter(None, runs.labels)), cache(partial(self._lower, runs)))

    def _exits(self, threads: _Threads) -> frozenset[Boundary]:
        return frozenset(filter(None, (self._pieces[number].labels[state] for number, state in threads)))

    def _edges_of(self, threads: _Threads) -> Iterator[tuple[CharSet, _Threads]]:
        waiting = threads.union(*map(self._starts, sorted(self._exits(threads))))
        edges = [
            (on, number, to) for number, state in waiting for on, to in self._pieces[number].edges[state]
        ]
        for characters in partition(on for on, _, _ in edges):
            sample = chr(characters.edges[0])
            if onward := frozenset((number, to) for on, number, to in edges if on.has(sample)):
                yield characters, onward

    def _lower(self, runs: _Runs, exits: Exits) -> NodeId:
        wanted = runs.where(lambda boundaries: not exits.isdisjoint(boundaries))
        empty = -1  # not state 0, to which a text may come back in the middle of a piece
        accepting = dict.fromkeys(wanted.accepting | {empty} if None in exits else wanted.accepting, True)
        # With the exit labels dropped, states merge, and equal gaps become one node.
        smallest = explore_labelled(empty, lambda state: wanted.edges[max(state, 0)], accepting.get)
        return self._approximations.automaton(smallest.where(bool), 0, MAX_GAP)
