"""Turns a Lark terminal, with all the terminals that it names, into one automaton."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from grammar_cache.notations.lark_matching import preferred_matches
from grammar_cache.notations.lark_regexes import LarkRegex
from grammar_cache.notations.lark_syntax import (
    Counted,
    Expression,
    Json,
    LarkSyntax,
    Name,
    Options,
    Regexp,
    Series,
    String,
    is_terminal,
)
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import MAX_STATES, Dfa, TooComplexError
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.regular.syntax import Concat, Either, Loop, Pattern

MAX_TERMINAL_SIZE = 200_000
"""In characters, once the terminals that it names are written out."""


@dataclass(frozen=True, eq=False)
class Matches:
    """The texts that Lark takes as one terminal, provided that no banned character comes next."""

    dfa: Dfa
    bans: dict[int, CharSet]
    """For each accepting state, the characters that could extend the match."""
    least: int = 0
    most: int | None = None


class _Piece(NamedTuple):
    pattern: Pattern
    length: int
    """Of the regex that Lark writes for it, flags aside. Lark orders alternatives by it."""
    wrapping: int = 0
    """What escapes and flags add to that inside a larger regex."""
    has_bare_alternatives: bool = False


class Terminal:
    def __init__(self, syntax: LarkSyntax, expression: Expression, at: int) -> None:
        self._syntax = syntax
        self._at = at
        self._size = 0
        self._open: set[str] = set()
        self._regexes: list[LarkRegex] = []
        self._pattern = self._piece(expression).pattern

    def matches(self) -> Matches:
        least, most = 0, None
        try:
            dfa = preferred_matches(self._pattern)
        except TooComplexError:
            if not (uncounted := _without_its_count(self._pattern)):
                raise
            dfa = preferred_matches(uncounted)
            least, widest = _widths(self._pattern)
            most = None if widest == math.inf else int(widest)
        if dfa.accepting == {0} and not dfa.edges[0] and any(regex.is_lazy for regex in self._regexes):
            problem = "a lazy quantifier leaves a terminal empty; put what ends it in the same terminal"
            raise self._syntax.scanner.error(problem, self._at)
        differences = [regex.differences() for regex in self._regexes]
        only_theirs = CharSet.union(theirs for theirs, _ in differences)
        shared = ~CharSet.union(ours for _, ours in differences)
        onward = {state: CharSet.union(members for members, _ in dfa.edges[state]) for state in dfa.accepting}
        bans = {state: members and members | only_theirs for state, members in onward.items()}
        edges = tuple(tuple((members & shared, to) for members, to in outgoing) for outgoing in dfa.edges)
        return Matches(Dfa(edges, dfa.accepting), bans, least, most)

    def _piece(self, expression: Expression) -> _Piece:
        self._grow(1)
        match expression:
            case String(text, ignore_case):
                self._grow(len(text))
                pattern = Concat(tuple(map(_in_any_case if ignore_case else CharSet.of, text)))
                return _Piece(
                    pattern, len(text), len(re.escape(text)) - len(text) + len("(?i:)") * ignore_case
                )
            case Regexp():
                return self._regexp(expression)
            case Name():
                return self._named(expression)
            case Series(items):
                return self._series(list(map(self._piece, items)))
            case Options(options):
                pieces = sorted(map(self._piece, options), key=_preference)
                length = len("(?:)") + len(pieces) - 1 + _joined_length(pieces)
                return _Piece(Either(tuple(piece.pattern for piece in pieces)), length)
            case Counted(item, least, most):
                piece = self._piece(item)
                is_sign = least <= 1 if most is None else (least, most) == (0, 1)
                count = "*" if is_sign else f"{{{least}}}" if least == most else f"{{{least},{most}}}"
                return _Piece(Loop(piece.pattern, least, most), len(f"(?:){count}") + _joined_length([piece]))
            case Json(at=at):
                raise self._syntax.scanner.error("%json belongs in a rule, whose name is lower case", at)

    def _series(self, pieces: list[_Piece]) -> _Piece:
        if any(piece.has_bare_alternatives for piece in pieces):
            problem = "Lark joins a terminal's regexes without grouping them; write /(a|b)/ for /a|b/"
            raise self._syntax.scanner.error(problem, self._at)
        return _Piece(Concat(tuple(piece.pattern for piece in pieces)), _joined_length(pieces))

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_TERMINAL_SIZE:
            problem = f"a terminal is longer than the limit of {MAX_TERMINAL_SIZE:,} when written out"
            raise self._syntax.scanner.error(problem, self._at)

    def _named(self, use: Name) -> _Piece:
        error = self._syntax.scanner.error
        if not is_terminal(use.name):
            raise error(f"a terminal or %ignore cannot use the rule '{use.name}'", use.at)
        if use.name in self._open:
            raise error(f"the terminal '{use.name}' is recursive; name it in lower case, as a rule", use.at)
        self._open.add(use.name)
        piece = self._piece(self._syntax.definitions[use.name])
        self._open.remove(use.name)
        return piece

    def _regexp(self, regexp: Regexp) -> _Piece:
        self._grow(len(regexp.source))
        try:
            regex = LarkRegex(regexp.source, regexp.flags)
        except PatternError as error:
            raise self._syntax.scanner.error(f"in /{regexp.source[:80]}/, {error}", regexp.at) from None
        self._regexes.append(regex)
        length, wrapping = regexp.length_in_lark or len(regexp.source), len("(?i:)") * len(regexp.flags)
        return _Piece(regex.pattern, length, wrapping, regex.has_bare_alternatives and not regexp.flags)


def _in_any_case(character: str) -> Pattern:
    return read_pattern(f"\\U{ord(character):08x}", "i")


def _joined_length(pieces: list[_Piece]) -> int:
    return sum(piece.length + piece.wrapping for piece in pieces)


def _preference(piece: _Piece) -> tuple[float, int, int]:
    """Lark tries the widest of a terminal's alternatives first."""
    least, most = _widths(piece.pattern)
    return -most, -least, -piece.length


def _widths(pattern: Pattern) -> tuple[int, float]:
    match pattern:
        case Concat(parts):
            widths = list(map(_widths, parts))
            return sum(least for least, _ in widths), sum(most for _, most in widths)
        case Either(options):
            widths = list(map(_widths, options))
            return min(least for least, _ in widths), max(most for _, most in widths)
        case Loop(body, fewest, rounds):
            least, most = _widths(body)
            return least * fewest, most and (math.inf if rounds is None else rounds and rounds * most)
    return 1, 1


def _without_its_count(pattern: Pattern) -> Pattern | None:
    """Frees the one count of a pattern like `"[^"]{1,9000}"`, which its length alone can enforce."""
    match pattern:
        case Loop(body) if _widths(body) == (1, 1):
            return replace(pattern, min=0, max=None)
        case Concat(parts):
            varying = [
                at
                for at, (least, most) in enumerate(map(_widths, parts))
                if least != most or most > MAX_STATES
            ]
            if len(varying) == 1 and (freed := _without_its_count(parts[at := varying[0]])):
                return Concat((*parts[:at], freed, *parts[at + 1 :]))
    return None
