"""Turns a Lark terminal, with all the terminals that it names, into one automaton."""

import math
import re
import sys
from dataclasses import dataclass, replace
from functools import cached_property

from lark.lexer import Pattern as LarkPattern
from lark.lexer import PatternRE, PatternStr
from lark.load_grammar import TerminalTreeToPattern

from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.matching import preferred_matches
from grammar_cache.notations.lark.regexes import LarkRegex, has_bare_alternatives
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax, is_terminal
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import MAX_STATES, Dfa, TooComplexError
from grammar_cache.regular.reader import PatternError, read_long_pattern
from grammar_cache.regular.syntax import Concat, Either, Group, Loop, Pattern

MAX_TERMINAL_SIZE = 200_000
"""In characters, once the terminals that it names are written out."""

_SIGNS = {(0, None): "*", (1, None): "+", (0, 1): "?"}


@dataclass(frozen=True, eq=False)
class Matches:
    """The texts that Lark takes as one terminal, provided that no banned character comes next."""

    dfa: Dfa
    bans: dict[int, CharSet]
    """For each accepting state, the characters that could extend the match."""
    least: int = 0
    most: int | None = None


class _Regex(PatternRE):
    """Lark measures a regex with Python's parser, which does not know all that ours does."""

    @cached_property
    def pattern(self) -> Pattern:
        return read_long_pattern(self.to_regexp())

    @property
    def min_width(self) -> int:
        return _widths(self.pattern)[0]

    @property
    def max_width(self) -> int:
        return int(min(_widths(self.pattern)[1], sys.maxsize))


# Joins the parts of a terminal into one regex, exactly as Lark does. It puts the widest alternative first.
_LARK = TerminalTreeToPattern()


class Terminal:
    def __init__(self, syntax: LarkSyntax, expression: Expression, at: int) -> None:
        self._syntax = syntax
        self._at = at
        self._size = 0
        self._open: set[str] = set()
        self._regexes: list[LarkRegex] = []
        try:
            self._pattern = read_long_pattern(self._regex(expression).to_regexp())
        except PatternError as error:
            raise syntax.scanner.error(f"in a terminal, {error}", at) from None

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

    def _regex(self, expression: Expression) -> LarkPattern:
        self._grow(1)
        match expression:
            case ast.String(text, ignore_case):
                self._grow(len(text))
                return PatternStr(text, "i" * ignore_case)
            case ast.Regexp():
                return self._regexp(expression)
            case ast.Name():
                return self._named(expression)
            case ast.Series(items):
                parts = list(map(self._regex, items))
                if any(
                    isinstance(part, _Regex) and has_bare_alternatives(part.to_regexp()) for part in parts
                ):
                    problem = "Lark joins a terminal's regexes without grouping them; write /(a|b)/ for /a|b/"
                    raise self._syntax.scanner.error(problem, self._at)
                joined = _LARK.expansion(parts)
            case ast.Options(options):
                joined = _LARK.expansions(list(map(self._regex, options)))
            case ast.Counted(item, least, most):
                count = f"{{{least}}}" if least == most else f"{{{least},{'' if most is None else most}}}"
                joined = _LARK.expr([self._regex(item), _SIGNS.get((least, most), count)])
            case ast.Json(at=at):
                raise self._syntax.scanner.error("%json belongs in a rule, whose name is lower case", at)
        return _Regex(joined.value, joined.flags)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_TERMINAL_SIZE:
            problem = f"a terminal is longer than the limit of {MAX_TERMINAL_SIZE:,} when written out"
            raise self._syntax.scanner.error(problem, self._at)

    def _named(self, use: ast.Name) -> LarkPattern:
        error = self._syntax.scanner.error
        if not is_terminal(use.name):
            raise error(f"a terminal or %ignore cannot use the rule '{use.name}'", use.at)
        if use.name in self._open:
            raise error(f"the terminal '{use.name}' is recursive; name it in lower case, as a rule", use.at)
        self._open.add(use.name)
        regex = self._regex(self._syntax.definitions[use.name])
        self._open.remove(use.name)
        return regex

    def _regexp(self, regexp: ast.Regexp) -> LarkPattern:
        self._grow(len(regexp.source))
        try:
            regex = LarkRegex(regexp.source, regexp.flags)
        except PatternError as error:
            raise self._syntax.scanner.error(f"in /{regexp.source[:80]}/, {error}", regexp.at) from None
        self._regexes.append(regex)
        # Flags at the start of a regex could not stand in the middle of the joined one.
        inline = re.match(r"\(\?([is]+)\)", regexp.source) or ("", "")
        return _Regex(regexp.source.removeprefix(inline[0]), {*regexp.flags, *inline[1]} & {"i", "s"})


def _widths(pattern: Pattern) -> tuple[int, float]:
    match pattern:
        case Concat(parts):
            widths = list(map(_widths, parts))
            return sum(least for least, _ in widths), sum(most for _, most in widths)
        case Either(options):
            widths = list(map(_widths, options))
            return min(least for least, _ in widths), max(most for _, most in widths)
        case Group(body):
            return _widths(body)
        case Loop(body, fewest, rounds):
            least, most = _widths(body)
            return least * fewest, most and (math.inf if rounds is None else rounds and rounds * most)
    return 1, 1


def _without_its_count(pattern: Pattern) -> Pattern | None:
    """Frees the one count of a pattern like `"[^"]{1,9000}"`, which its length alone can enforce."""
    match pattern:
        case Loop(body) if _widths(body) == (1, 1):
            return replace(pattern, min=0, max=None)
        case Group(body):
            return _without_its_count(body)
        case Concat(parts):
            widths = enumerate(map(_widths, parts))
            varying = [at for at, (least, most) in widths if least != most or most > MAX_STATES]
            if len(varying) == 1 and (freed := _without_its_count(parts[at := varying[0]])):
                return Concat((*parts[:at], freed, *parts[at + 1 :]))
    return None
