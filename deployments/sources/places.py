"""Every place where a value stands in a text."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from grammar_cache.quoting.dates import read_dates
from grammar_cache.quoting.numbers import NumberReading, read_numbers
from grammar_cache.quoting.typography import KeyedText, plain, search_key
from grammar_cache.quoting.word_edges import word_spans

_SORTED_CHARACTERS = 24
_AMOUNT = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d):(\d\d)(?::(\d\d)\S*)?)?", re.ASCII)
_CLOCK = re.compile(
    r"(?:T|,?\s+(?:(?:at|um|à|a las|alle|om|kl\.?|-)\s+)?)(?P<hour>\d\d?)"
    r"(?:[:.h](?P<minute>\d\d)(?::(?P<second>\d\d))?|(?=\s?[ap]\.?m\b))(?:\s?(?P<half>[ap])\.?m\b)?",
    re.IGNORECASE,
)


class Place(NamedTuple):
    start: int
    stop: int
    mismatch: int
    """How far the text's spelling is from the value's: 0 if they agree."""


class PlaceIndex:
    """Indexes words, numbers and dates, each on first use, so that no search scans the whole text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def of_number(self, written: str) -> list[Place]:
        number = Decimal(written)
        return sorted(
            {
                Place(start, stop, self._mismatch(number, start, stop, value))
                for start, stop, value in self._numbers.get(number, ())
            }
        )

    def of_string(self, value: str) -> list[Place]:
        """A date, or an amount in a string, also matches where the text writes it in another form."""
        places = self._of_words(value)
        if found := _ISO_DATE.fullmatch(value):
            literal = {place.start for place in places}
            places += (each for each in self._of_date(*found.groups()) if each.start not in literal)
        elif not places and _AMOUNT.fullmatch(value):
            places = self.of_number(value)
        return sorted(places)

    def _mismatch(self, number: Decimal, start: int, stop: int, reading: Decimal) -> int:
        written, read = (max(-int(each.as_tuple().exponent), 0) for each in (number, reading))
        if not any(map(str.isdigit, self._text[start:stop])):
            return 3
        return 0 if written == read else 1 if written and read else 2

    def _of_words(self, value: str) -> list[Place]:
        # The text's search key drops hyphens inside words, so match one at the value's edge separately.
        wanted, whole = plain(value).strip(), search_key(value).strip()
        leads, trails = (
            whole[:1] == "-" and whole[1:2].isalpha(),
            whole[-1:] == "-" and whole[-2:-1].isalpha(),
        )
        key, places = whole[leads : len(whole) - trails], []
        starts, ends = self._edges
        for at in self._occurrences(key) if key else ():
            start, stop = self._keyed.span(at, at + len(key))
            start = self._next_visible(start - 1, -1) if leads else start
            stop = self._next_visible(stop, 1) + 1 if trails else stop
            if start in starts and stop in ends:
                found = self._text[start:stop]
                if found == value or plain(found) == wanted:
                    places.append(Place(start, stop, 0))
                elif search_key(found) == whole:
                    places.append(Place(start, stop, 1))
        return places

    def _next_visible(self, at: int, step: int) -> int:
        while 0 <= at < len(self._text) and not plain(self._text[at]).strip():
            at += step
        return at

    def _occurrences(self, key: str) -> list[int]:
        """The offsets of `key` in the text's search key, looked up by the rarest part of `key`."""
        text, (heads, offsets) = self._keyed.key, self._sorted_words
        ranges = []
        for at in (0, *(space.end() for space in re.finditer(" ", key))):
            head = key[at : at + _SORTED_CHARACTERS]
            first, stop = bisect_left(heads, head), bisect_right(heads, head + "\U0010ffff")
            ranges.append((stop - first, first, at))
        count, first, at = min(ranges)
        return [
            each - at
            for each in offsets[first : first + count]
            if each >= at and text.startswith(key, each - at)
        ]

    def _of_date(self, day: str, *clock: str | None) -> list[Place]:
        """The places of a date.

        If the value has a time other than midnight, that time must follow the date.
        """
        places, time = [], [int(each or 0) for each in clock]
        for start, stop in self._dates.get(day, ()):
            found = _CLOCK.match(self._text, stop) if clock[0] else None
            if found and _time_of(found) == time:
                places.append(Place(start, found.end(), 0))
            elif not any(time):
                places.append(Place(start, stop, 0))
        return places

    @cached_property
    def _keyed(self) -> KeyedText:
        return KeyedText(self._text)

    @cached_property
    def _edges(self) -> tuple[set[int], set[int]]:
        spans = word_spans(self._text)
        return {start for start, _ in spans}, {stop for _, stop in spans}

    @cached_property
    def _sorted_words(self) -> tuple[list[str], list[int]]:
        """A sorted index of the search key: the characters from each word's start, and their offsets."""
        key = self._keyed.key
        starts = set(self._keyed.starts.searchsorted(sorted(self._edges[0])).tolist())
        offsets = sorted(starts, key=lambda at: key[at : at + _SORTED_CHARACTERS])
        return [key[at : at + _SORTED_CHARACTERS] for at in offsets], offsets

    @cached_property
    def _numbers(self) -> dict[Decimal, list[NumberReading]]:
        numbers = defaultdict(list)
        for reading in read_numbers(self._text):
            numbers[reading.value].append(reading)
        return numbers

    @cached_property
    def _dates(self) -> dict[str, set[tuple[int, int]]]:
        dates = defaultdict(set)
        for start, stop, value in read_dates(self._keyed):
            dates[value].add((start, stop))
        return dates


def _time_of(clock: re.Match[str]) -> list[int]:
    hour = int(clock["hour"])
    if half := clock["half"]:
        hour = hour % 12 + 12 * (half in "pP")
    return [hour, int(clock["minute"] or 0), int(clock["second"] or 0)]
