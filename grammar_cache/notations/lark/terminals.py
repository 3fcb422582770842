"""Turns a Lark terminal into one regex, as Lark does, and that into a DFA with Python's meaning."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.regexes import terminal_pattern
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax, is_terminal
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.regular.labelled import Labelled
from grammar_cache.regular.measures import outward_lookbehinds, parts_of, widths, without_its_count
from grammar_cache.regular.preference import Guard, preferred_matches
from grammar_cache.regular.syntax import Look, Loop, Pattern


class Terminal:
    def __init__(self, syntax: LarkSyntax, expression: Expression, at: int) -> None:
        self.at = at
        self._scanner = syntax.scanner
        self._pattern = terminal_pattern(syntax, expression, at)
        self._matches = cache(self._find_matches)
        self.lookbehinds = list(outward_lookbehinds(self._pattern))
        self.least: int = 0
        self.most: int | None = None
        """`least` and `most` bound the length of a match, if the DFA would be too large to count it."""
        with self.within_limits():
            matches = self._first_matches()
        self.may_be_empty = matches.labels[0] is not None and not self.least
        self.is_wordy = matches.can_start("quiz") or matches.can_start("QUIZ")
        parts = list(parts_of(self._pattern))
        if not widths(self._pattern)[0] and any(isinstance(part, Look) for part in parts):
            raise self._scanner.error(
                "a terminal with a lookaround or an anchor must not match empty text", at
            )
        if self.may_be_empty and not matches.first and any(isinstance(p, Loop) and p.lazy for p in parts):
            problem = "a lazy quantifier leaves a terminal empty; put what ends it in the same terminal"
            raise self._scanner.error(problem, at)

    def matches(self, before: Mapping[Pattern, int]) -> Labelled[Guard]:
        """`before` holds the state of each lookbehind, as `preferred_matches` takes it."""
        with self.within_limits():
            return self._matches(tuple(before[body] for body in self.lookbehinds))

    @contextmanager
    def within_limits(self) -> Iterator[None]:
        try:
            yield
        except TooComplexError as error:
            raise self._scanner.error(f"a terminal is too complex, since {error}", self.at) from None

    def _find_matches(self, behind: tuple[int, ...]) -> Labelled[Guard]:
        return preferred_matches(self._pattern, dict(zip(self.lookbehinds, behind, strict=True)))

    def _first_matches(self) -> Labelled[Guard]:
        """The matches at the start of the text.

        If the DFA is too large, the count moves out of the pattern.
        """
        start = (0,) * len(self.lookbehinds)
        try:
            return self._matches(start)
        except TooComplexError:
            if not (uncounted := without_its_count(self._pattern)):
                raise
        self.least, widest = widths(self._pattern)
        self.most = None if widest == math.inf else int(widest)
        self._pattern = uncounted
        return self._matches(start)


class Terminals(dict[Expression, Terminal]):
    """The terminals that the given rules use, other than plain strings."""

    def __init__(self, syntax: LarkSyntax, bodies: Iterable[Expression]) -> None:
        for name, body in syntax.definitions.items():
            if is_terminal(name):
                terminal_pattern(syntax, body, syntax.defined_at[name])  # even an unused one is checked
        for leaf in (leaf for body in bodies for leaf in _leaves(body) if leaf not in self):
            match leaf:
                case ast.Name(name) if is_terminal(name):
                    self[leaf] = Terminal(syntax, leaf, syntax.defined_at[name])
                case ast.Regexp(at=at) | ast.String(ignore_case=True, at=at):
                    self[leaf] = Terminal(syntax, leaf, at)
        self.ignored = [Terminal(syntax, expression, at) for expression, at in syntax.ignored]
        for each in self.ignored:
            if each.least or each.most:
                raise syntax.scanner.error("a terminal's count is too great for %ignore", each.at)
        everyone = (*self.values(), *self.ignored)
        self.lookbehinds = list(dict.fromkeys(body for each in everyone for body in each.lookbehinds))


def _leaves(expression: Expression) -> Iterator[Expression]:
    match expression:
        case ast.Series(inner) | ast.Options(inner):
            for each in inner:
                yield from _leaves(each)
        case ast.Counted(item):
            yield from _leaves(item)
        case _:
            yield expression
