"""Tries of the values in one request's text that a quote may be: excerpts, numbers and dates.

A branch is built when the parser first reaches it. Its index is the parser's `progress`, and the root is 0.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from grammar_cache.grammar.nodes import Quote
from grammar_cache.quoting.text_index import SpellingGraph
from grammar_cache.quoting.typography import BARRIER

_DEAD = -1
_NEVER = sys.maxsize
_GUESS_CHARACTERS = 48

_Point = tuple[int, int]
"""A place in the `SpellingGraph`, and a state of the string's DFA."""


class _Branch(NamedTuple):
    places: Collection[int]
    """Every place in the source that matches the excerpt so far. Some may lead to no valid end."""
    length: int = 0
    state: int = 0
    escape: str = ""
    """The part of the last character's escape that is still to be written."""


class _Fork(NamedTuple):
    steps: list[tuple[str, int]]
    may_end: bool


class ExcerptTree:
    """The trie of the excerpts that a quoted string may be, which is far too large to build whole.

    No branch is a dead end: each leads to an excerpt that fits the string's length and pattern.
    """

    def __init__(self, quote: Quote, graph: SpellingGraph) -> None:
        self._quote, self._graph = quote, graph
        self._escapes: Mapping[int, str] = {ord(each): written for each, written in quote.escapes}
        self._branches = [_Branch(graph.starts)]
        self._forks: dict[int, _Fork] = {}
        self._rests: dict[int, str] = {}
        self._distances: dict[_Point, int] = {}
        self._next_states: dict[tuple[int, str], int] = {}
        self.work = 0
        """The steps taken through the source so far, which count towards `MAX_WORK`."""

    def steps(self, progress: int) -> list[tuple[str, int]]:
        return self._fork(progress).steps

    def may_end(self, progress: int) -> bool:
        return self._fork(progress).may_end

    def likely_rest(self, progress: int) -> str:
        """A draft of the rest: the source's text after the first place that matches."""
        branch = self._branches[progress]
        place = next(self._viable(branch))[0]
        rest = self._graph.text[place : place + _GUESS_CHARACTERS].partition(BARRIER)[0]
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
            for character, after in self._graph.steps(place):
                reached[character][after] = None
        for character, places in reached.items():
            written, state = character.translate(self._escapes), self._next_state(branch.state, character)
            child = _Branch(list(places), branch.length + 1, state, written[1:])
            if state != _DEAD and any(self._viable(child)):
                yield written[0], child

    def _viable(self, branch: _Branch) -> Iterator[tuple[int, str, _Point]]:
        """Each place that can end validly, with a text that reaches the least length, and its point."""
        missing = max(self._quote.min - branch.length, 0)
        most = _NEVER - 1 if self._quote.max is None else self._quote.max - branch.length
        for place in branch.places:
            if self._distance((place, branch.state)) > most or (
                missing and not self._graph.has_room(place, missing)
            ):
                continue
            texts = {(place, branch.state): ""}
            for _ in range(missing):
                self.work += 1
                texts = {
                    after: text + each for point, text in texts.items() for each, after in self._steps(point)
                }
                if not texts:
                    break
            for point, text in texts.items():
                if missing + self._distance(point) <= most:
                    yield place, text, point

    def _distance(self, start: _Point) -> int:
        """Characters to the nearest valid end. Paths soon converge, so memoising keeps the cost linear."""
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
        """Each step from `point`, extended along the source's text up to an end or a junction."""
        text, junctions, hops = self._graph.text, self._graph.junctions, []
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
            for character, after in self._graph.steps(point[0])
            if (state := self._next_state(point[1], character)) != _DEAD
        ]

    def _is_end(self, place: int, state: int) -> bool:
        return state in self._quote.dfa.accepting and place in self._graph.ends

    def _next_state(self, state: int, character: str) -> int:
        if (target := self._next_states.get((state, character))) is None:
            targets = (target for members, target in self._quote.dfa.edges[state] if members.has(character))
            target = self._next_states[state, character] = next(targets, _DEAD)
        return target


class ReadingTree:
    """The trie of the numbers or dates that a quoted value may be.

    A text may have very many numbers, so each is validated only when a branch depends on it.
    """

    def __init__(self, texts: Iterable[str], is_valid: Callable[[str], bool]) -> None:
        self._is_valid = is_valid
        self._branches = [(0, sorted(texts, key=len))]
        """For each branch, its depth and the texts under it. Except at the root, the first text is valid."""
        self._steps: dict[int, list[tuple[str, int]]] = {}
        self.work = 0
        """The characters validated so far, which count towards `MAX_WORK`."""

    def steps(self, progress: int) -> list[tuple[str, int]]:
        if progress not in self._steps:
            (length, texts), by_character = self._branches[progress], defaultdict(list)
            for text in texts:
                by_character[text[length : length + 1]].append(text)
            self._steps[progress] = []
            for character, alike in by_character.items():
                if character and (alike := self._from_first_valid(alike)):
                    self._steps[progress].append((character, len(self._branches)))
                    self._branches.append((length + 1, alike))
        return self._steps[progress]

    def may_end(self, progress: int) -> bool:
        return bool(progress) and not self.shortest_rest(progress)

    def likely_rest(self, progress: int) -> str:
        return self.shortest_rest(progress)

    def shortest_rest(self, progress: int) -> str:
        if not progress:
            return min((first + self.shortest_rest(branch) for first, branch in self.steps(0)), key=len)
        length, texts = self._branches[progress]
        return texts[0][length:]

    def _from_first_valid(self, texts: list[str]) -> list[str]:
        for index, text in enumerate(texts):
            self.work += len(text)
            if self._is_valid(text):
                return texts[index:]
        return []
