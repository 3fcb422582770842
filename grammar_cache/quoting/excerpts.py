"""The parts of one request's text that a quoted string may be.

They form a tree of characters that is far too large to build, so a branch is worked out when a parser first
comes to it. No branch is a dead end: each leads to an excerpt that fits the string's length and pattern.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from grammar_cache.grammar.nodes import Quote
from grammar_cache.quoting.source import Paths
from grammar_cache.quoting.typography import BARRIER

_DEAD = -1
_NEVER = sys.maxsize
_GUESS_CHARACTERS = 48

_Point = tuple[int, int]
"""A place in the source, and a state of the string's automaton."""


class _Branch(NamedTuple):
    places: Collection[int]
    """Each place in the source that the text so far leads to. Not all of them lead to an end."""
    length: int = 0
    state: int = 0
    escape: str = ""
    """What is still to be written of the last character."""


class _Fork(NamedTuple):
    steps: list[tuple[str, int]]
    may_end: bool


class ExcerptTree:
    """A branch is known by its number, which is a parser's progress. The root is 0."""

    def __init__(self, quote: Quote, paths: Paths) -> None:
        self._quote, self._paths = quote, paths
        self._escapes: Mapping[int, str] = {ord(each): written for each, written in quote.escapes}
        self._branches = [_Branch(paths.starts)]
        self._forks: dict[int, _Fork] = {}
        self._rests: dict[int, str] = {}
        self._distances: dict[_Point, int] = {}
        self._next_states: dict[tuple[int, str], int] = {}
        self.work = 0
        """How many steps through the source it has taken."""

    def steps(self, progress: int) -> list[tuple[str, int]]:
        return self._fork(progress).steps

    def may_end(self, progress: int) -> bool:
        return self._fork(progress).may_end

    def likely_rest(self, progress: int) -> str:
        """How the first place in the text goes on."""
        branch = self._branches[progress]
        place = next(self._viable(branch))[0]
        rest = self._paths.text[place : place + _GUESS_CHARACTERS].partition(BARRIER)[0]
        return branch.escape + rest.translate(self._escapes)

    def shortest_rest(self, progress: int) -> str:
        if progress not in self._rests:
            branch, least = self._branches[progress], _NEVER
            for _, text, point in self._viable(branch):
                if (distance := self._distance(point)) < least:
                    least, best = distance, (text, point)
                if not distance:
                    break
            self._rests[progress] = branch.escape + (best[0] + self._way_to_end(best[1])).translate(
                self._escapes
            )
        return self._rests[progress]

    def _fork(self, progress: int) -> _Fork:
        if progress not in self._forks:
            branch = self._branches[progress]
            steps = list(self._children(branch))
            numbered = [(character, len(self._branches) + i) for i, (character, _) in enumerate(steps)]
            self._branches += (child for _, child in steps)
            is_whole = not branch.escape and branch.length >= self._quote.min
            may_end = is_whole and any(self._is_end(place, branch.state) for place in branch.places)
            self._forks[progress] = _Fork(numbered, may_end)
        return self._forks[progress]

    def _children(self, branch: _Branch) -> Iterator[tuple[str, _Branch]]:
        if branch.escape:
            yield branch.escape[0], branch._replace(escape=branch.escape[1:])
            return
        reached = defaultdict[str, dict[int, None]](dict)
        self.work += len(branch.places)
        for place in branch.places:
            for character, after in self._paths.steps(place):
                reached[character][after] = None
        for character, places in reached.items():
            written, state = character.translate(self._escapes), self._next_state(branch.state, character)
            child = _Branch(list(places), branch.length + 1, state, written[1:])
            if state != _DEAD and any(self._viable(child)):
                yield written[0], child

    def _viable(self, branch: _Branch) -> Iterator[tuple[int, str, _Point]]:
        """Each place that leads to an end, with a text from it that meets the least length, and its point."""
        owed = max(self._quote.min - branch.length, 0)
        most = _NEVER - 1 if self._quote.max is None else self._quote.max - branch.length
        for place in branch.places:
            if self._distance((place, branch.state)) > most or (
                owed and not self._paths.has_room(place, owed)
            ):
                continue
            texts = {(place, branch.state): ""}
            for _ in range(owed):
                self.work += 1
                texts = {
                    after: text + each for point, text in texts.items() for each, after in self._steps(point)
                }
                if not texts:
                    break
            for point, text in texts.items():
                if owed + self._distance(point) <= most:
                    yield place, text, point

    def _distance(self, start: _Point) -> int:
        """To the nearest end. Ways from different starts soon meet, so keeping them makes the cost linear."""
        known = self._distances
        pending: list[tuple[_Point, list[tuple[str, _Point]] | None]] = [(start, None)]
        while pending:
            point, hops = pending.pop()
            if hops is not None:
                known[point] = min([_NEVER, *(len(text) + known[after] for text, after in hops)])
            elif self._is_end(*point):
                known[point] = 0
            elif point not in known:
                pending.append((point, hops := self._hops(point)))
                pending += ((after, None) for _, after in hops)
        return known[start]

    def _way_to_end(self, point: _Point) -> str:
        pieces = []
        while self._distance(point):
            text, point = min(self._hops(point), key=lambda hop: len(hop[0]) + self._distance(hop[1]))
            pieces.append(text)
        return "".join(pieces)

    def _hops(self, point: _Point) -> list[tuple[str, _Point]]:
        """Each step, and then the source's own text as far as an end or a junction."""
        text, junctions, hops = self._paths.text, self._paths.junctions, []
        for character, (start, state) in self._steps(point):
            place = start
            while state != _DEAD and place not in junctions and not self._is_end(place, state):
                place, state = place + 1, self._next_state(state, text[place])
            self.work += 1 + place - start
            if state != _DEAD:
                hops.append((character + text[start:place], (place, state)))
        return hops

    def _steps(self, point: _Point) -> list[tuple[str, _Point]]:
        return [
            (character, (after, state))
            for character, after in self._paths.steps(point[0])
            if (state := self._next_state(point[1], character)) != _DEAD
        ]

    def _is_end(self, place: int, state: int) -> bool:
        return state in self._quote.dfa.accepting and place in self._paths.ends

    def _next_state(self, state: int, character: str) -> int:
        if (target := self._next_states.get((state, character))) is None:
            targets = (target for members, target in self._quote.dfa.edges[state] if members.has(character))
            target = self._next_states[state, character] = next(targets, _DEAD)
        return target
