"""The index of one request's text, which all its quotes share."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from grammar_cache.quoting.dates import read_dates
from grammar_cache.quoting.numbers import read_numbers
from grammar_cache.quoting.typography import BARRIER, KeyedText, other_forms
from grammar_cache.quoting.word_edges import word_spans
from grammar_cache.regular.charset import CharSet

_USUAL_DECIMALS = 2


class TextIndex:
    """Builds each index when a quote first needs it."""

    def __init__(self, texts: Sequence[str], alphabet: CharSet) -> None:
        self._text, self._alphabet = BARRIER.join(texts), alphabet

    @cached_property
    def graph(self) -> "SpellingGraph":
        return SpellingGraph(self._text, self._alphabet)

    @cached_property
    def dates(self) -> list[str]:
        return sorted({each.value for each in read_dates(KeyedText(self._text))})

    @cached_property
    def numbers(self) -> list[str]:
        """Every number in the text, in each spelling that a model is likely to use in JSON."""
        written = {format(each.value, "f") for each in read_numbers(self._text)}
        return sorted({spelling for each in written for spelling in _spellings(each)})


class SpellingGraph:
    """The ways to spell a text, as a graph with one character on each step.

    A place (a node) is an offset in `text`, and has a step for the character there. A detour is an
    alternative step, such as a space for a line break. A detour of several characters, as for a ligature, has
    inner places, which are numbered after the end of the text.
    """

    def __init__(self, text: str, alphabet: CharSet) -> None:
        spans = word_spans(text)
        self.starts, self.ends = [start for start, _ in spans], {stop for _, stop in spans}
        self._size = len(text) + 1
        self.detours: dict[int, list[tuple[str, int]]] = defaultdict(list)
        self._gain = 0
        """The most by which detours can lengthen a text."""
        self.text = (
            text.translate({ord(each): BARRIER for each in set(text) if not alphabet.has(each)}) + BARRIER
        )
        """The text, with a barrier for each character that the model cannot write. No step crosses one."""
        # Go backwards, since a span that may be skipped inherits all the steps of the place after it.
        for start, stop, form in sorted(other_forms(text), key=lambda each: -each[0]):
            if all(map(alphabet.has, form)):
                self._add_detour(start, stop, form)
        self.text = self.text.ljust(self._size, BARRIER)
        self.junctions = {*self.starts, *self.detours}
        self._borders = [at for at, each in enumerate(text + BARRIER) if each == BARRIER]

    def steps(self, place: int) -> list[tuple[str, int]]:
        own = [] if self.text[place] == BARRIER else [(self.text[place], place + 1)]
        return self.detours[place] + own if place in self.detours else own

    def has_room(self, place: int, length: int) -> bool:
        """A quick bound: False only if no path from `place` has `length` steps."""
        border = bisect_left(self._borders, place)
        return border == len(self._borders) or self._borders[border] - place + self._gain >= length

    def _add_detour(self, start: int, stop: int, form: str) -> None:
        self._gain += max(len(form) - (stop - start), 0)
        if not form:
            self.detours[start] += self.steps(stop)
            return
        for character in form[:-1]:
            self.detours[start].append((character, self._size))
            start, self._size = self._size, self._size + 1
        self.detours[start].append((form[-1], stop))


def _spellings(number: str) -> list[str]:
    whole, _, decimals = number.partition(".")
    lengths = range(len(decimals.rstrip("0")), max(len(decimals), _USUAL_DECIMALS) + 1)
    return [f"{whole}.{decimals.ljust(length, '0')[:length]}".removesuffix(".") for length in lengths]
