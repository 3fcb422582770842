"""Prompt lookup: guesses from the request's own text, since answers quote it and repeat themselves.

Only `WINDOW` characters are ever scanned. The rest of a longer prompt is reached through an index, so that
a guess costs the same whatever the prompt's length.
"""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from replicas.speculation.acceptance import Guess

WINDOW = 4096
_LONGEST_COPY = 64
_CONTEXTS = (32, 12)
"""How many characters must match, longest first."""
_KEY_LENGTH = 8
_MAX_CANDIDATES = 32
"""The most candidates that one index lookup checks."""

# A value that is quoted from prose seldom runs past its sentence.
_PHRASE = re.compile(r'(?:[^\n".;]|[.;](?!\s|$))*')
_NUMBER = re.compile(r"\d*(?:\.\d+)?")


class PromptText:
    def __init__(self, text: str) -> None:
        self.text = text

    def places_of(self, needle: str, origin: int) -> Iterator[int]:
        """Some of the offsets of `needle`, starting with those shortly after `origin`."""
        yield from self._scan(needle, origin)
        yield from self._scan(needle, 0) if len(self.text) <= WINDOW else self.look_up(needle)

    def look_up(self, needle: str) -> Iterator[int]:
        keys, places = self._index
        key = _low_bytes(needle[:_KEY_LENGTH])
        bounds = np.frombuffer(key.ljust(_KEY_LENGTH, b"\0") + key.ljust(_KEY_LENGTH, b"\xff"), ">u8").astype(
            np.uint64
        )
        first, stop = keys.searchsorted(bounds[0]), keys.searchsorted(bounds[1], side="right")
        candidates = places[first : min(stop, first + _MAX_CANDIDATES)].tolist()
        return (place for place in candidates if self.text.startswith(needle, place))

    def _scan(self, needle: str, origin: int) -> Iterator[int]:
        found = origin - 1
        while (found := self.text.find(needle, found + 1, origin + WINDOW)) >= 0:
            yield found

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """A suffix array sorted by the first `_KEY_LENGTH` characters only: (those as an integer, offset)."""
        data = _low_bytes(self.text) + bytes(_KEY_LENGTH)
        keys = np.ndarray(len(self.text), ">u8", data, strides=(1,)).astype(np.uint64)
        places = keys.argsort(kind="stable")
        return keys[places], places


def continuations(recent: str, prompt: PromptText) -> Iterator[Guess]:
    """N-gram lookup: what came after the last match for the end of `recent`, in it or in a long prompt."""
    for size in _CONTEXTS:
        text, found = recent, recent.rfind(recent[-size:], max(len(recent) - WINDOW, 0), len(recent) - 1)
        if found < 0 and len(recent) > WINDOW:
            text, found = prompt.text, next(prompt.look_up(recent[-size:]), -1)
        if found >= 0:
            yield Guess(text[found + size : found + size + _LONGEST_COPY], f"repeat of {size}")
            return


def rest_of_value(prompt: PromptText, word: str, after: int) -> tuple[str, int] | None:
    """The rest of the phrase or number in the prompt that starts like `word`, and where it ends.

    Values tend to be quoted in the prompt's order, so the search starts from `after`.
    """
    pattern, start, text = _PHRASE if word.startswith('"') else _NUMBER, word.removeprefix('"'), prompt.text
    for found in prompt.places_of(start, after) if start else ():
        if not (found and text[found - 1].isalnum()):
            end = found + len(start)
            rest = pattern.match(text, end, end + _LONGEST_COPY)
            return rest and (rest[0], rest.end())
    return None


def _low_bytes(text: str) -> bytes:
    """One byte for each character, so that byte offsets equal character offsets."""
    return text.encode("utf-32-le")[::4]
