"""Turns a Lark terminal into one regex, as Lark does, and that into a DFA with Python's meaning."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from itertools import accumulate

from lark.lexer import Pattern as LarkPattern
from lark.lexer import PatternRE, PatternStr
from lark.load_grammar import TerminalTreeToPattern

from grammar_cache.notations.lark import syntax as ast
from grammar_cache.notations.lark.syntax import Expression, LarkSyntax, is_terminal
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.regular.labelled import Labelled
from grammar_cache.regular.measures import outward_lookbehinds, parts_of, widths, without_its_count
from grammar_cache.regular.preference import Guard, preferred_matches
from grammar_cache.regular.python_reader import PythonReader
from grammar_cache.regular.reader import PatternError, check_length
from grammar_cache.regular.syntax import Backreference, Look, Loop, Pattern

MAX_TERMINAL_SIZE = 200_000
"""In characters, once the terminals that it names are written out."""

_SIGNS = {(0, None): "*", (1, None): "+", (0, 1): "?"}
_TOKEN = re.compile(r"\\.|\[(?:[^\]\\]|\\.)*+\]|.", re.DOTALL)
_EVALUATED = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\f": "\f", r"\"": '"'}

# Lark's own code for joining the parts of a terminal into one regex. It puts the widest alternative first.
_LARK = TerminalTreeToPattern()


class Terminal:
    def __init__(self, syntax: LarkSyntax, expression: Expression, at: int) -> None:
        self.at = at
        self._scanner = syntax.scanner
        self._pattern = _terminal_pattern(syntax, expression, at)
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
                _terminal_pattern(syntax, body, syntax.defined_at[name])  # even an unused one is checked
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


def _terminal_pattern(syntax: LarkSyntax, expression: Expression, at: int) -> Pattern:
    try:
        return _read(_Writer(syntax, at).regex(expression).to_regexp())
    except PatternError as error:
        raise syntax.scanner.error(f"in a terminal, {error}", at) from None


@lru_cache(maxsize=1024)
def _read(source: str, flags: str = "") -> Pattern:
    return PythonReader(source, flags).read()


class _Regex(PatternRE):
    """Measures widths with our regex reader. Lark would use Python's, which lacks some of our syntax."""

    @cached_property
    def widths(self) -> tuple[int, float]:
        return widths(_read(self.to_regexp()))

    @property
    def min_width(self) -> int:
        return self.widths[0]

    @property
    def max_width(self) -> int:
        return int(min(self.widths[1], sys.maxsize))


class _Writer:
    def __init__(self, syntax: LarkSyntax, at: int) -> None:
        self._syntax = syntax
        self._at = at
        self._size = 0
        self._open: set[str] = set()

    def regex(self, expression: Expression) -> LarkPattern:
        self._grow(1)
        match expression:
            case ast.String(text, ignore_case):
                self._grow(len(text))
                return PatternStr(text, "i" * ignore_case)
            case ast.Regexp():
                return self._regexp(expression)
            case ast.Name() | ast.Instance():
                return self._named(expression)
            case ast.Series(items):
                parts = list(map(self.regex, items))
                if any(
                    isinstance(part, _Regex) and _has_bare_alternatives(part.to_regexp()) for part in parts
                ):
                    problem = "Lark joins a terminal's regexes without grouping them; write /(a|b)/ for /a|b/"
                    raise self._syntax.scanner.error(problem, self._at)
                joined = _LARK.expansion(parts)
            case ast.Options(options):
                joined = _LARK.expansions(list(map(self.regex, options)))
            case ast.Counted(item, least, most):
                count = f"{{{least}}}" if least == most else f"{{{least},{'' if most is None else most}}}"
                joined = _LARK.expr([self.regex(item), _SIGNS.get((least, most), count)])
            case ast.Json(at=at):
                raise self._syntax.scanner.error("%json belongs in a rule, whose name is lower case", at)
        return _Regex(joined.value, joined.flags)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_TERMINAL_SIZE:
            problem = f"a terminal is longer than the limit of {MAX_TERMINAL_SIZE:,} when written out"
            raise self._syntax.scanner.error(problem, self._at)

    def _named(self, use: ast.Name | ast.Instance) -> LarkPattern:
        error = self._syntax.scanner.error
        if not is_terminal(use.name):
            raise error(f"a terminal or %ignore cannot use the rule '{use.name}'", use.at)
        if use.name in self._open:
            raise error(f"the terminal '{use.name}' is recursive; name it in lower case, as a rule", use.at)
        self._open.add(use.name)
        regex = self.regex(self._syntax.definitions[use.name])
        self._open.remove(use.name)
        return regex

    def _regexp(self, regexp: ast.Regexp) -> LarkPattern:
        self._grow(len(regexp.source))
        # Lark evaluates these escapes first, which affects its order of alternatives and the flag x.
        source = re.sub(r"\\.", lambda escape: _EVALUATED.get(escape[0], escape[0]), regexp.source)
        try:
            check_length(source)
            if "l" in regexp.flags:
                raise PatternError("the flag 'l' is not supported")
            if any(isinstance(part, Backreference) for part in parts_of(_read(source, regexp.flags))):
                raise PatternError("backreferences are not supported")
        except PatternError as error:
            raise self._syntax.scanner.error(f"in /{regexp.source[:80]}/, {error}", regexp.at) from None
        # Inline flags may only start a regex, so they are moved out before joining. `u` is always on.
        inline = re.match(rf"\(\?([{PythonReader.FLAGS}]+)\)", source) or ("", "")
        return _Regex(source.removeprefix(inline[0]), {*regexp.flags, *inline[1]} - {"u"})


def _has_bare_alternatives(source: str) -> bool:
    """Whether a `|` stands outside all groups, as in `a|b`."""
    tokens = _TOKEN.findall(source)
    depths = accumulate((token == "(") - (token == ")") for token in tokens)
    return any(token == "|" and not depth for token, depth in zip(tokens, depths, strict=True))
