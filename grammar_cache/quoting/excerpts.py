"""The parts of one request's text that a quoted string may be.

They form a tree of characters that is far too large to build, so a branch is worked out when a parser first
comes to it. No branch is a dead end: each leads to an excerpt that fits the string's length and pattern.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from grammar_cache.grammar.nodes import Quote
from grammar_cache.quoting.word_edges import word_spans
from grammar_cache.regular.charset import CharSet

_BARRIER = "\ud800"
"""No excerpt crosses it. It stands between messages, and for each character that the model cannot write."""
_DEAD = -1
_GUESS_CHARACTERS = 48


class Source:
    """The index of a request's text, which all its quotes share."""

    def __init__(self, texts: Sequence[str], alphabet: CharSet) -> None:
        text = _BARRIER.join(texts)
        spans = word_spans(text)
        self.starts, self.ends = [start for start, _ in spans], {stop for _, stop in spans}
        self.text = text.translate({ord(each): _BARRIER for each in set(text) if not alphabet.has(each)})
        self.text += _BARRIER
        self._barriers = [at for at, each in enumerate(self.text) if each == _BARRIER]

    def barrier_from(self, offset: int) -> int:
        return self._barriers[bisect_left(self._barriers, offset)]


class _Branch(NamedTuple):
    starts: Sequence[int]
    """Each place in the source that has the text so far. Not all of them lead to an end."""
    length: int = 0
    state: int = 0
    """Of the string's automaton."""
    escape: str = ""
    """What is still to be written of the last character."""


@dataclass(frozen=True)
class _Fork:
    steps: list[tuple[str, int]]
    may_end: bool


class ExcerptTree:
    """A branch is known by its number, which is a parser's progress. The root is 0."""

    def __init__(self, quote: Quote, source: Source) -> None:
        self._quote, self._source = quote, source
        self._escapes: Mapping[int, str] = {ord(each): written for each, written in quote.escapes}
        self._branches = [_Branch(source.starts)]
        self._forks: dict[int, _Fork] = {}
        self._ends: dict[tuple[int, int], int | None] = {}
        self._next_state = cache(self._find_next_state)
        self.shortest_rest = cache(self._shortest_rest)

    def steps(self, progress: int) -> list[tuple[str, int]]:
        return self._fork(progress).steps

    def may_end(self, progress: int) -> bool:
        return self._fork(progress).may_end

    def likely_rest(self, progress: int) -> str:
        """How the first place in the text goes on."""
        branch = self._branches[progress]
        start = next(self._viable(branch))[0]
        stop = min(start + branch.length + _GUESS_CHARACTERS, self._source.barrier_from(start))
        return self._written(branch, start, stop)

    def _shortest_rest(self, progress: int) -> str:
        branch, best = self._branches[progress], (0, len(self._source.text))
        for start, stop in self._viable(branch):
            best = (start, stop) if stop - start < best[1] - best[0] else best
            if stop - start == max(branch.length, self._quote.min):
                break
        return self._written(branch, *best)

    def _written(self, branch: _Branch, start: int, stop: int) -> str:
        return branch.escape + self._source.text[start + branch.length : stop].translate(self._escapes)

    def _fork(self, progress: int) -> _Fork:
        if progress not in self._forks:
            branch = self._branches[progress]
            steps = list(self._children(branch))
            numbered = [(character, len(self._branches) + i) for i, (character, _) in enumerate(steps)]
            self._branches += (child for _, child in steps)
            is_whole = not branch.escape and branch.length >= self._quote.min
            may_end = is_whole and any(self._ends_at(s + branch.length, branch.state) for s in branch.starts)
            self._forks[progress] = _Fork(numbered, may_end)
        return self._forks[progress]

    def _children(self, branch: _Branch) -> Iterator[tuple[str, _Branch]]:
        if branch.escape:
            yield branch.escape[0], branch._replace(escape=branch.escape[1:])
            return
        text, places = self._source.text, defaultdict(list)
        for start in branch.starts:
            places[text[start + branch.length]].append(start)
        for character, starts in places.items():
            written, state = character.translate(self._escapes), self._next_state(branch.state, character)
            child = _Branch(starts, branch.length + 1, state, written[1:])
            if state != _DEAD and any(self._viable(child)):
                yield written[0], child

    def _viable(self, branch: _Branch) -> Iterator[tuple[int, int]]:
        """The shortest excerpt from each of the branch's places that has one."""
        quote, source = self._quote, self._source
        for start in branch.starts:
            reached, state = start + max(branch.length, quote.min), branch.state
            if reached > source.barrier_from(start):
                continue
            for character in source.text[start + branch.length : reached]:
                if (state := self._next_state(state, character)) == _DEAD:
                    break
            stop = self._nearest_end(reached, state)
            if stop is not None and (quote.max is None or stop - start <= quote.max):
                yield start, stop

    def _nearest_end(self, offset: int, state: int) -> int | None:
        """Walks from different starts soon meet, so that remembering them keeps the cost linear."""
        walked = []
        while state != _DEAD and (offset, state) not in self._ends and not self._ends_at(offset, state):
            walked.append((offset, state))
            offset, state = offset + 1, self._next_state(state, self._source.text[offset])
        end = None if state == _DEAD else self._ends.get((offset, state), offset)
        self._ends.update(dict.fromkeys(walked, end))
        return end

    def _ends_at(self, offset: int, state: int) -> bool:
        return state in self._quote.dfa.accepting and offset in self._source.ends

    def _find_next_state(self, state: int, character: str) -> int:
        return next(
            (target for members, target in self._quote.dfa.edges[state] if members.has(character)), _DEAD
        )
