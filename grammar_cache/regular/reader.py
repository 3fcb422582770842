"""Parses regular expressions with ECMAScript's semantics, over code points.

The parser is as lenient as browsers are: a brace that starts no quantifier is a literal. It also accepts the
spellings of Python and PCRE that have one obvious meaning. An unknown escaped letter is an error, since
engines disagree on it.
"""

import re
import sys
from functools import cache, lru_cache

import regex

from grammar_cache.regular.charset import ANY_CHARACTER, CharSet
from grammar_cache.regular.syntax import END, START, Backreference, Concat, Either, Group, Look, Loop, Pattern

MAX_PATTERN_LENGTH = 20_000
MAX_GROUP_DEPTH = 100

_DIGIT = CharSet.between(ord("0"), ord("9"))
_WORD = CharSet.from_ranges([(ord("a"), ord("z")), (ord("A"), ord("Z"))]) | _DIGIT | CharSet.of("_")
_LINE_BREAK = CharSet.of("\n\r\u2028\u2029")
_SPACE = (
    CharSet.of(" \t\v\f\xa0\u1680\u202f\u205f\u3000\ufeff") | CharSet.between(0x2000, 0x200A) | _LINE_BREAK
)
_CLASS_ESCAPES = {"d": _DIGIT, "D": ~_DIGIT, "w": _WORD, "W": ~_WORD, "s": _SPACE, "S": ~_SPACE}
_CONTROL_ESCAPES = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13}


def _boundary(word: CharSet, negated: bool) -> Pattern:
    sides = ((Look(word, False, not behind), Look(word, True, behind != negated)) for behind in (True, False))
    return Either(tuple(map(Concat, sides)))


_ANCHORS = {"^": START, "\\A": START, "$": END, "\\Z": END, "\\z": END}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_QUANTIFIER = r"[*+?]|\{(\d+)(,(\d*))?\}"


class PatternError(ValueError):
    pass


@lru_cache(maxsize=1024)
def read_pattern(source: str, flags: str = "") -> Pattern:
    """`flags` may hold `i` (ignore case) and `s` (a dot matches line breaks)."""
    check_length(source)
    if "\0" in source:
        raise PatternError("it holds a raw NUL character; write \\x00 if one is meant")
    return Reader(source, flags).read()


def check_length(source: str) -> None:
    if len(source) > MAX_PATTERN_LENGTH:
        raise PatternError(f"it is longer than the limit of {MAX_PATTERN_LENGTH:,} characters")


class Reader:
    FLAGS = "is"
    """The flags that a pattern may set inline."""

    def __init__(self, source: str, flags: str) -> None:
        self._source = source
        self._at = 0
        self._flags = flags
        self._group_names: list[str | None] = []
        self._depth = 0

    def read(self) -> Pattern:
        if inline_flags := self._take(rf"\(\?([{self.FLAGS}]+)\)"):
            self._flags += inline_flags[1]
        pattern = self._either()
        if self._at < len(self._source):
            raise self._error("unmatched ')'")
        return pattern

    def _take(self, expression: str) -> re.Match[str] | None:
        found = re.compile(expression, re.ASCII).match(self._source, self._at)
        if found:
            self._at = found.end()
        return found

    def _next(self, missing: str) -> str:
        if self._at == len(self._source):
            raise self._error(missing)
        self._at += 1
        return self._source[self._at - 1]

    def _error(self, problem: str) -> PatternError:
        return PatternError(f"{problem} at character {self._at}")

    def _either(self) -> Pattern:
        options = [self._concat()]
        while self._take(r"\|"):
            options.append(self._concat())
        return options[0] if len(options) == 1 else Either(tuple(options))

    def _concat(self) -> Pattern:
        parts = []
        while not self._take(r"(?=[|)])|\Z"):
            parts.append(self._quantified(self._atom()))
        return parts[0] if len(parts) == 1 else Concat(tuple(parts))

    def _quantified(self, atom: Pattern) -> Pattern:
        if self._take(r"\{,\d+\}"):
            raise self._error("engines disagree on '{,n}'; write '{0,n}' or escape the brace")
        found = self._take(_QUANTIFIER)
        if not found:
            return atom
        lazy = bool(self._take(r"\?"))
        if found[0] in _QUANTIFIERS:
            return Loop(atom, *_QUANTIFIERS[found[0]], lazy)
        if max(len(found[1]), len(found[3] or "")) > 9:
            raise self._error("a count has more than nine digits")
        least = int(found[1])
        most = least if not found[2] else int(found[3]) if found[3] else None
        if most is not None and most < least:
            raise self._error("counts are out of order")
        return Loop(atom, least, most, lazy)

    def _atom(self) -> Pattern:
        if self._take(_QUANTIFIER):
            raise self._error("nothing to repeat")
        if found := self._take(r"[$^]|\\[AZzbB]"):
            return self._assertion(found[0])
        if found := self._take(r"\\([1-9]\d{0,3})|\\k<(\w+)>|\(\?P=(\w+)\)"):
            return self._backreference(found[1], found[2] or found[3])
        character = self._next("unexpected end")
        if character == "(":
            return self._group()
        if character == "[":
            return self._class()
        if character == ".":
            return ANY_CHARACTER if "s" in self._flags else ~self._line_breaks()
        return self._folded(_as_set(self._escape() if character == "\\" else ord(character)))

    def _assertion(self, spelling: str) -> Pattern:
        return _ANCHORS.get(spelling) or _boundary(self._shorthand("w"), negated=spelling == "\\B")

    def _shorthand(self, letter: str) -> CharSet:
        return _CLASS_ESCAPES[letter]

    def _line_breaks(self) -> CharSet:
        return _LINE_BREAK

    def _backreference(self, number: str | None, name: str | None) -> Pattern:
        group = (
            int(number) if number else self._group_names.index(name) + 1 if name in self._group_names else 0
        )
        if not 0 < group <= len(self._group_names):
            raise self._error("reference to a group that does not come before it")
        return Backreference(group)

    def _group(self) -> Pattern:
        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise self._error(f"groups nest deeper than the limit of {MAX_GROUP_DEPTH}")
        group: Pattern
        if look := self._take(r"\?(<?)([=!])"):
            group = Look(self._either(), ahead=not look[1], negated=look[2] == "!")
        elif scoped := self._take(rf"\?([{self.FLAGS}]*):"):
            outer_flags, self._flags = self._flags, self._flags + scoped[1]
            group, self._flags = self._either(), outer_flags
        elif opening := self._take(r"\?P?<([\w$]+)>|(?!\?)"):
            self._group_names.append(opening[1])
            group = Group(number=len(self._group_names), body=self._either())
        else:
            raise self._error("unsupported kind of group")
        if not self._take(r"\)"):
            raise self._error("missing ')'")
        self._depth -= 1
        return group

    def _class(self) -> CharSet:
        negated = self._take(r"\^")
        members: list[CharSet] = []
        while not self._ends_class(is_empty=not members):
            if self._take(r"\[:\^?[a-z]+:\]"):
                raise self._error("POSIX classes are not supported; list the characters")
            first = self._class_member()
            if not self._take(r"-(?!\])"):
                members.append(_as_set(first))
                continue
            last = self._class_member()
            if not (isinstance(first, int) and isinstance(last, int)):
                members += [_as_set(first), CharSet.of("-"), _as_set(last)]
            elif first > last:
                raise self._error("range is out of order")
            else:
                members.append(CharSet.between(first, last))
        listed = self._folded(CharSet.union(members))
        return ~listed if negated else listed

    def _ends_class(self, is_empty: bool) -> bool:
        return bool(self._take(r"\]"))

    def _class_member(self) -> CharSet | int:
        if self._take(r"\\b"):
            return 8
        character = self._next("missing ']'")
        return self._escape() if character == "\\" else ord(character)

    def _escape(self) -> CharSet | int:
        if pair := self._take(r"(?i:u(d[89ab][\da-f]{2})\\u(d[c-f][\da-f]{2}))"):
            return ord(bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"))
        if code := self._take(r"x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00[\da-fA-F]{6}|[ux]\{[\da-fA-F]{1,6}\}"):
            if (number := int(code[0][1:].strip("{}"), 16)) > sys.maxunicode:
                raise self._error("a code point is beyond Unicode")
            return number
        if octal := self._take(r"0[0-7]{0,2}"):
            return int(octal[0], 8)
        if control := self._take(r"c([A-Za-z])"):
            return ord(control[1]) % 32
        if unicode_property := self._take(r"([pP])\{([\w= -]{1,60})\}"):
            members = _property(unicode_property[2])
            return members if unicode_property[1] == "p" else ~members
        character = self._next("a backslash ends the pattern")
        if character in _CLASS_ESCAPES:
            return self._shorthand(character)
        if character in _CONTROL_ESCAPES:
            return _CONTROL_ESCAPES[character]
        if character.isascii() and character.isalnum():
            raise self._error(f"unknown escape '\\{character}'")
        return ord(character)

    def _folded(self, members: CharSet) -> CharSet:
        return self._in_any_case(members) if "i" in self._flags else members

    def _in_any_case(self, members: CharSet) -> CharSet:
        return members | CharSet.of(other for one, other in _case_pairs() if members.has(one))


def _as_set(member: CharSet | int) -> CharSet:
    return CharSet.between(member, member) if isinstance(member, int) else member


@cache
def _case_pairs() -> list[tuple[str, str]]:
    swapped = ((c, c.swapcase()) for c in map(chr, range(0x20000)))
    return [(one, other) for one, other in swapped if one != other and other.swapcase() == one]


@lru_cache(maxsize=256)
def _property(name: str) -> CharSet:
    try:
        return CharSet.matching(regex.compile(rf"\p{{{name}}}+").finditer)
    except regex.error:
        raise PatternError(f"unknown Unicode property '{name}'") from None
