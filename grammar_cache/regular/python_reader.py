"""Parses regular expressions as Python's `re` does, by overriding what differs from ECMAScript."""

import re
from functools import cache, lru_cache

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.reader import Reader
from grammar_cache.regular.syntax import END, Concat, Look, Loop, Pattern

_NEWLINE = CharSet.of("\n")
_LAST_LINE_END = Look(Concat((Loop(_NEWLINE, 0, 1), END)), ahead=True, negated=False)


class PythonReader(Reader):
    FLAGS = "imsx"

    def _concat(self) -> Pattern:
        self._skip_comments()
        return super()._concat()

    def _quantified(self, atom: Pattern) -> Pattern:
        self._skip_comments()
        if at_most := self._take(r"\{,(\d{1,9})\}(\?)?"):
            atom = Loop(atom, 0, int(at_most[1]), lazy=bool(at_most[2]))
        else:
            atom = super()._quantified(atom)
        self._skip_comments()
        return atom

    def _skip_comments(self) -> None:
        self._take(r"(?:\(\?#[^)]*\)|\s|#.*)*" if "x" in self._flags else r"(?:\(\?#[^)]*\))*")

    def _assertion(self, spelling: str) -> Pattern:
        if "m" in self._flags and spelling in ("^", "$"):
            return Look(~_NEWLINE, ahead=spelling == "$", negated=True)
        return _LAST_LINE_END if spelling == "$" else super()._assertion(spelling)

    def _shorthand(self, letter: str) -> CharSet:
        return _shorthand(letter)

    def _line_breaks(self) -> CharSet:
        return _NEWLINE

    def _ends_class(self, is_empty: bool) -> bool:
        """In `[]a]`, the first bracket is a member."""
        return bool(self._take(r"\](?![^\]]*\])" if is_empty else r"\]"))

    def _in_any_case(self, members: CharSet) -> CharSet:
        return _in_any_case(members)


@cache
def _shorthand(letter: str) -> CharSet:
    if letter.isupper():
        return ~_shorthand(letter.lower())
    return CharSet.matching(re.compile(rf"\{letter}+").finditer)


@lru_cache(maxsize=1024)
def _in_any_case(members: CharSet) -> CharSet:
    listed = "".join(filter(members.has, _cased_characters()))
    return members | CharSet.of(re.findall(f"(?i)[{listed}]", _cased_characters())) if listed else members


@cache
def _cased_characters() -> str:
    return "".join(c for c in map(chr, range(0x20000)) if c.lower() != c.upper())
