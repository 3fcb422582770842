"""Guesses from earlier answers to the same constraint, as in SuffixDecoding (arXiv 2411.04975)."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from grammar_cache.compile.masks import Masks
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.speculation.acceptance import Guess

_KEPT_CHARACTERS = 1 << 14
_KEPT_SALTS = 8
_CONTEXTS = (24, 10)
"""How many characters must match, longest first."""
_VOTERS = 8
_BETWEEN_ANSWERS = "\0"
_PIECE = re.compile(r"[^\w\0]{0,16}[^\W\d]{1,24}|[^\w\0]{0,16}\d|[^\w\0]{1,16}")


class SuffixCache:
    """The latest answers to one constraint, within one salt."""

    def __init__(self) -> None:
        self._text = ""

    def add(self, answer: str) -> None:
        self._text = (self._text + _BETWEEN_ANSWERS + answer)[-_KEPT_CHARACTERS:]

    def continuations(self, answer: str) -> Iterator[Guess]:
        """The word that most often came next, in the last few places where an earlier answer matches this
        suffix.
        """
        for size in _CONTEXTS if self._text else ():
            context = (_BETWEEN_ANSWERS + answer[-size:])[-size:]
            if votes := Counter(islice(self._pieces_after(context), _VOTERS)):
                [(piece, count)] = votes.most_common(1)
                agreement = "once" if votes.total() == 1 else f"in {4 * count // votes.total()} quarters"
                yield Guess(piece, f"earlier answers, {size} alike, {agreement}")
                return

    def _pieces_after(self, context: str) -> Iterator[str]:
        found = len(self._text)
        while (found := self._text.rfind(context, 0, found + len(context) - 1)) >= 0:
            if piece := _PIECE.match(self._text, found + len(context)):
                yield piece[0]


class SuffixCaches:
    """A `SuffixCache` for each constraint and salt. A cache is dropped with its constraint."""

    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[Masks, LRUCache[Hashable, SuffixCache]] = WeakKeyDictionary()

    def under(self, constraint: LoadedConstraint, salt: Hashable) -> SuffixCache:
        return self._kept.setdefault(constraint.masks, LRUCache(_KEPT_SALTS)).setdefault(salt, SuffixCache())
