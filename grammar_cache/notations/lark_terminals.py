"""Turns a Lark terminal, with all the terminals that it names, into one regular pattern."""

import re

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
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.dfa import Dfa, explore
from grammar_cache.regular.reader import PatternError, read_pattern
from grammar_cache.regular.syntax import Concat, Either, Group, Loop, Pattern

MAX_TERMINAL_SIZE = 200_000
"""In characters, once the terminals that it names are written out."""

_LAZY_QUANTIFIER = re.compile(r"\\.|\[(?:[^\]\\]|\\.)*+\]|((?:[*+?]|\{\d+,\d*\})\?)")


class Terminal:
    def __init__(self, syntax: LarkSyntax, expression: Expression, at: int) -> None:
        self._syntax = syntax
        self._at = at
        self._size = 0
        self._open: set[str] = set()
        self.is_lazy = False
        self.pattern = self._pattern(expression)

    def automaton(self) -> Dfa:
        """With a lazy quantifier, as in `/".*?"/`, a terminal ends at its first chance."""
        dfa = determinize(self.pattern)
        if not self.is_lazy:
            return dfa
        ends = dfa.accepting
        if 0 in ends:
            problem = "a lazy quantifier leaves a terminal empty; put what ends it in the same terminal"
            raise self._syntax.scanner.error(problem, self._at)
        return explore(0, lambda state: () if state in ends else dfa.edges[state], ends.__contains__)

    def _pattern(self, expression: Expression) -> Pattern:
        self._grow(1)
        match expression:
            case String(text, ignore_case):
                self._grow(len(text))
                return Concat(tuple(map(_in_any_case if ignore_case else CharSet.of, text)))
            case Regexp():
                return self._regexp(expression)
            case Name():
                return self._named(expression)
            case Series(items):
                return Concat(tuple(map(self._pattern, items)))
            case Options(options):
                return Either(tuple(map(self._pattern, options)))
            case Counted(item, least, most):
                return Loop(self._pattern(item), least, most)
            case Json(at=at):
                raise self._syntax.scanner.error("%json belongs in a rule, whose name is lower case", at)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_TERMINAL_SIZE:
            problem = f"a terminal is longer than the limit of {MAX_TERMINAL_SIZE:,} when written out"
            raise self._syntax.scanner.error(problem, self._at)

    def _named(self, use: Name) -> Pattern:
        error = self._syntax.scanner.error
        if not is_terminal(use.name):
            raise error(f"a terminal or %ignore cannot use the rule '{use.name}'", use.at)
        if use.name in self._open:
            raise error(f"the terminal '{use.name}' is recursive; name it in lower case, as a rule", use.at)
        self._open.add(use.name)
        pattern = self._pattern(self._syntax.definitions[use.name])
        self._open.remove(use.name)
        return pattern

    def _regexp(self, regexp: Regexp) -> Pattern:
        self._grow(len(regexp.source))
        try:
            # `u` asks for what always holds, and `m` changes only anchors, which are refused.
            if unsupported := regexp.flags.strip("isum"):
                raise PatternError(f"the flag '{unsupported[0]}' is not supported")
            pattern = read_pattern(regexp.source, regexp.flags)
            _require_plain(pattern)
        except PatternError as error:
            raise self._syntax.scanner.error(f"in /{regexp.source[:80]}/, {error}", regexp.at) from None
        self.is_lazy |= any(_LAZY_QUANTIFIER.findall(regexp.source))
        return pattern


def _in_any_case(character: str) -> Pattern:
    return read_pattern(f"\\U{ord(character):08x}", "i")


def _require_plain(pattern: Pattern) -> None:
    """In Lark an assertion can see the text around its terminal, which a grammar cannot."""
    match pattern:
        case Concat(parts) | Either(parts):
            for part in parts:
                _require_plain(part)
        case Loop(body) | Group(body):
            _require_plain(body)
        case _ if not isinstance(pattern, CharSet):
            raise PatternError("anchors, word boundaries, lookarounds and backreferences are not supported")
