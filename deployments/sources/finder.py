"""Chooses each value's source among the places where it stands in a request's passages."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice, pairwise, product
from math import inf, sqrt
from typing import NamedTuple

from deployments.sources.passages import Passage, Source
from deployments.sources.places import Place, PlaceIndex
from grammar_cache.quoting.typography import BARRIER

_BETWEEN_PASSAGES = f"\n{BARRIER}\n"
_BREAK = re.compile(r"\n\s*|[.,;] |[\u3001\u3002\uff0c]")
# The distance between two places is the sum of the breaks between them.
_CLAUSE, _LINE = 1, 16
_FAR = 4 * _LINE
"""Beyond this distance a place is outside the row, and costs no more: a currency in a heading, say."""
_TAKEN_COST = 1.5 * sqrt(_LINE)
# Anchor a row only at the next few places of its rarest values, which keeps the time per row constant.
_ANCHOR_VALUES, _ANCHOR_PLACES = 3, 8
_NEIGHBOURS = 4
_MAX_SKIPPED = 64
_RECENT_ROWS = 4


class Value(NamedTuple):
    text: str
    """A string's value, or a number as it is written."""
    is_number: bool = False


class _Places(NamedTuple):
    everywhere: list[Place]
    preferred: list[Place]
    """The places in the best-ranked message that has any."""
    best_spelled: list[Place]
    """The `preferred` places that are spelled most like the value."""


class SourceFinder:
    """Finds sources for the values of one answer, in order, and avoids giving out a place twice."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = sorted(passages, key=_rank)
        self._text = _BETWEEN_PASSAGES.join(each.text for each in self._passages)
        lengths = (len(each.text) + len(_BETWEEN_PASSAGES) for each in self._passages)
        self._offsets = [0, *accumulate(lengths)]
        self._index = PlaceIndex(self._text)
        self._known: dict[Value, _Places] = {}
        self.restart()

    def restart(self) -> None:
        """Forgets the places given out, ready for another answer."""
        self._last, self._taken = 0, set[int]()
        self._costs = defaultdict[int, list[float]](list)
        """The costs of the rows so far, by their number of values."""

    def find(self, text: str, is_number: bool = False) -> Source | None:
        """Values tend to follow the text's order, so the next place after the last one found is preferred."""
        if not (places := self._places_of(Value(text, is_number)).best_spelled):
            return None
        place = next(self._next_places(places))
        self._last = place.stop
        return self._take(place)

    def find_row(self, values: Sequence[Value]) -> list[Source | None]:
        """Finds sources for values that stand together in any order, as the cells of a table's row do."""
        row = [self._places_of(value) for value in values]
        present = [each for each in row if each.everywhere]
        if len(present) < 2:
            return [self.find(*value) for value in values]
        places = self._closest_together(present)
        self._last = sorted(places)[(len(places) - 1) // 2].stop
        sources = map(self._take, places)
        return [next(sources) if each.everywhere else None for each in row]

    def _closest_together(self, row: list[_Places]) -> list[Place]:
        """One place for each value, as close together as possible.

        Ties go to the first after the last row.
        """
        rarest = sorted(row, key=lambda each: len(each.preferred))[:_ANCHOR_VALUES]
        anchors = {p for each in rarest for p in islice(self._next_places(each.preferred), _ANCHOR_PLACES)}
        # A table's rows are laid out alike, so stop at places that are as close together as the last rows'
        # were.
        costs = self._costs[len(row)]
        usual = min(costs[-_RECENT_ROWS:]) if len(costs) >= _RECENT_ROWS else 0
        best, least = [], (inf, True)
        for anchor, side in product(sorted(anchors, key=lambda at: (at.start < self._last, at)), (-1, 0, 1)):
            places = self._around(anchor, side, row)
            if (cost := (self._cost(places), anchor not in places)) < least:
                best, least = places, cost
            if least <= (usual, False):
                break
        costs.append(least[0])
        return best

    def _around(self, anchor: Place, side: int, row: list[_Places]) -> list[Place]:
        """Each value's place nearest to `anchor`.

        A row may span lines: `side` -1 prefers before, and 1 after.
        """
        level, chosen = self._level(anchor), dict[int, Place]()
        used = set[int]()

        def preference(place: Place) -> tuple[float, ...]:
            offset = self._level(place) - level
            is_taken, is_far = place.start in self._taken, abs(offset) > _FAR * len(row)
            is_unwanted = offset * side < 0 or is_taken
            return is_far, place.start in used, is_unwanted, abs(offset), place.mismatch, place.start

        near = []
        for each in row:
            at = bisect_left(each.everywhere, (anchor.start,))
            near.append(each.everywhere[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS])
        # A value that is spelled as in the text chooses first, so that 2.0 does not take the place of 2.
        for index in sorted(range(len(row)), key=lambda i: min(near[i], key=preference).mismatch):
            chosen[index] = place = min(near[index], key=preference)
            used.add(place.start)
        return [chosen[index] for index in range(len(row))]

    def _cost(self, places: list[Place]) -> float:
        """How spread out the places are.

        The square root makes one long gap cheaper than several short ones.
        """
        gaps = (min(b - a, _FAR) for a, b in pairwise(sorted(map(self._level, places))))
        fresh = {place.start for place in places} - self._taken
        return round(sum(map(sqrt, gaps)) + _TAKEN_COST * (len(places) - len(fresh)), 6)

    def _next_places(self, places: list[Place]) -> Iterator[Place]:
        """The places after the last one found, wrapping round to the start. Those already taken come last."""
        at = bisect_left(places, (self._last,))
        ahead = [places[(at + step) % len(places)] for step in range(min(len(places), _MAX_SKIPPED))]
        return iter(sorted(ahead, key=lambda place: place.start in self._taken))

    def _take(self, place: Place) -> Source:
        self._taken.add(place.start)
        index = self._passage_at(place)
        offset = self._offsets[index]
        return self._passages[index].source(place.start - offset, place.stop - offset)

    def _places_of(self, value: Value) -> _Places:
        if value not in self._known:
            places = (self._index.of_number if value.is_number else self._index.of_string)(value.text)
            # Spelling picks the message for a string, but not for a number, whose spelling says little.
            leading = (places if value.is_number else _best_spelled(places))[:1]
            ranks = [_rank(self._passages[self._passage_at(each)]) for each in leading]
            preferred = [each for each in places if _rank(self._passages[self._passage_at(each)]) in ranks]
            self._known[value] = _Places(places, preferred, _best_spelled(preferred))
        return self._known[value]

    def _passage_at(self, place: Place) -> int:
        return bisect_right(self._offsets, place.start) - 1

    def _level(self, place: Place) -> int:
        offsets, levels = self._breaks
        return levels[bisect_right(offsets, place.start)]

    @cached_property
    def _breaks(self) -> tuple[list[int], list[int]]:
        """The offset where each break ends, and the running sum of the breaks' distances."""
        found = [
            (each.end(), _LINE if each[0][0] == "\n" else _CLAUSE) for each in _BREAK.finditer(self._text)
        ]
        return [offset for offset, _ in found], [0, *accumulate(size for _, size in found)]


def _rank(passage: Passage) -> tuple[bool, int]:
    """Sorts quotable passages first, and then the latest, since earlier turns are often examples."""
    return not passage.is_quotable, -(passage.message or 0)


def _best_spelled(places: list[Place]) -> list[Place]:
    least = min((place.mismatch for place in places), default=0)
    return [place for place in places if place.mismatch == least]
