"""Normalises the differences of typography and layout that quotes and the search for sources ignore."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import regex

from grammar_cache.quoting.word_edges import INVISIBLE, SOFT_HYPHEN, UNSPACED

BARRIER = "\ud800"
"""Separates the texts of a request. No value has a lone surrogate, so no match crosses it."""

_APOSTROPHES, _QUOTES = "\u2018\u2019\u201a\u201b\u02bc\u00b4", "\u201c\u201d\u201e\u201f\u00ab\u00bb"
_HYPHENS = "\u2010\u2011\u2012\u2013\u2212"
_IN_ASCII = str.maketrans(
    dict.fromkeys(_APOSTROPHES, "'") | dict.fromkeys(_QUOTES, '"') | dict.fromkeys(_HYPHENS, "-")
)
# NFKC would turn ten squared into 102.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>")

_BLANK = rf"[\s{INVISIBLE}]"
_IRREGULAR = regex.compile(
    rf"(?P<blank>{_BLANK}{{2,}}|[{_BLANK}--[ ]])"
    r"|\S[\p{M}\p{NFKC_QC=M}\uff9e\uff9f]+"
    rf"|[\p{{NFKC_QC=N}}{_APOSTROPHES}{_QUOTES}{_HYPHENS}]",
    regex.V1,
)
_HYPHEN = rf"[\-{_HYPHENS}]"
_LETTER = r"[\p{L}\p{M}]"
_SPLIT_WORD = regex.compile(rf"(?<={_LETTER}){_HYPHEN}[^\S\n]*+\n\s*+(?=\p{{L}})")
_NEEDLESS_WRAP = regex.compile(
    rf"(?<=\w{_HYPHEN}|[{UNSPACED}])[^\S\n]*+\n\s*+|(?<=\S)[^\S\n]*+\n\s*+(?=[{UNSPACED}])"
)
# A hyphen at a line's end may be real or a typesetter's, so searches ignore all hyphens in a word.
_UNCOUNTED = regex.compile(
    rf"- ?(?=\p{{L}})(?<=(?:{_LETTER}|[\p{{L}}&&[{UNSPACED}]] )- ?)"
    rf"| (?:(?<=[\-{UNSPACED}] )|(?=[{UNSPACED}]))",
    regex.V1,
)


def plain_pieces(text: str) -> Iterator[tuple[int, int, str]]:
    """Each span that has a plainer form, with that form. They do not overlap."""
    for found in _IRREGULAR.finditer(text):
        form = _plain_blank(found[0]) if found["blank"] else _plain_character(found[0])
        if form != found[0]:
            yield found.start(), found.end(), form


def other_forms(text: str) -> Iterator[tuple[int, int, str]]:
    """Each span that a quote may spell differently, with that spelling. A span may come more than once."""
    for start, stop, form in plain_pieces(text):
        yield start, stop, form
        if form == " " and stop - start > 1 and "\n" in text[start:stop]:
            yield start, stop, "\n"
    for pattern in (_SPLIT_WORD, _NEEDLESS_WRAP):
        yield from ((found.start(), found.end(), "") for found in pattern.finditer(text))


def plain(text: str) -> str:
    pieces, done = list[str](), 0
    for start, stop, form in plain_pieces(text):
        pieces += text[done:start], form
        done = stop
    return "".join(pieces) + text[done:]


def search_key(text: str) -> str:
    """A key that is equal for texts that differ only in typography, layout or case."""
    return _UNCOUNTED.sub("", _lowered(plain(text)))


class KeyedText:
    """A text's `search_key`, with a map from offsets in the key to offsets in the text."""

    def __init__(self, text: str) -> None:
        counts, stops = np.ones(len(text), np.int32), np.arange(1, len(text) + 1, dtype=np.int32)
        for start, stop, form in plain_pieces(text):
            counts[start:stop] = 0
            counts[start], stops[start] = len(form), stop
        lowered = _lowered(plain(text))
        is_counted = np.ones(len(lowered), bool)
        for found in _UNCOUNTED.finditer(lowered):
            is_counted[found.start() : found.end()] = False
        self.key = _UNCOUNTED.sub("", lowered)
        self.starts = np.arange(len(text), dtype=np.int32).repeat(counts)[is_counted]
        self._stops = stops.repeat(counts)[is_counted]

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Converts a span of the key to a span of the text."""
        return int(self.starts[start]), int(self._stops[stop - 1])


def _plain_blank(blank: str) -> str:
    is_split_word = blank[0] == SOFT_HYPHEN and "\n" in blank
    return "" if is_split_word or not blank.strip(INVISIBLE) else " "


@lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    """The plain form of one character with its combining marks."""
    character = character.translate(_IN_ASCII)
    form = unicodedata.normalize("NFKC", character).translate(_IN_ASCII)
    if " " in form or unicodedata.decomposition(character[0]).startswith(_MEANINGFUL_FORMS):
        return unicodedata.normalize("NFC", character)
    return form


def _lowered(text: str) -> str:
    # Keep offsets stable: the dotted I alone grows in lower case. Also fold the two forms of sigma.
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")
