"""Reads the text of a Lark grammar into its definitions.

`lark.load_grammar` cannot take this reader's place. Measured with lark 1.3.1 on the grammars of test_lark.py:
- It refuses 6 of the 24 valid samples, for `%json`, `%llguidance`, `{n,m}` counts, single quotes or a byte
  order mark. To rewrite those first would take a lexer, which is most of this file.
- It names no line for an undefined or repeated name, and accepts 8 of the 24 grammars that we refuse here.
- It does not limit nesting, and `%import .name` makes it read a file on the server.
- It takes three times as long on a grammar of 2,000 rules.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import TypeVar

from lark.load_grammar import load_grammar

from grammar_cache.notations.scanner import Scanner

LIBRARIES = ("common", "unicode", "python", "lark")

T = TypeVar("T")

_BLANK = r"(?:[ \t\r\f]|\\[ \r]*\n|(?://|#)[^\n]*)*+"
_LINE_BREAKS = rf"(?:\n{_BLANK})*+"
_NAME = r"[A-Za-z_]\w*+(?:-\w+)*+"
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_REGEXP = r"/((?:[^/\\\n]|\\.)++)/([imslux]*)"
_VERBOSE_REGEXP = r"/((?:[^/\\]|\\.)++)/([imslu]*x[imslux]*)"
_UNSUPPORTED = {
    r"<[^>\s]{1,80}>": "special tokens",
    r"@[\w-]{1,80}": "references to other grammars",
    r"%\w{1,80}": "directives other than %import, %ignore, %declare, %extend, %override and %json",
    r"[&~]": "operators on terminals",
}


@dataclass(frozen=True)
class String:
    text: str
    ignore_case: bool
    at: int = field(compare=False)


@dataclass(frozen=True)
class Regexp:
    source: str
    flags: str
    at: int = field(compare=False)


@dataclass(frozen=True)
class Name:
    name: str
    at: int = field(compare=False)


@dataclass(frozen=True)
class Instance:
    """A template with its arguments."""

    name: str
    arguments: tuple["Expression", ...]
    at: int = field(compare=False)


@dataclass(frozen=True)
class Json:
    schema: str
    at: int


@dataclass(frozen=True)
class Series:
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Options:
    options: tuple["Expression", ...]


@dataclass(frozen=True)
class Counted:
    item: "Expression"
    min: int
    max: int | None


Expression = String | Regexp | Name | Instance | Json | Series | Options | Counted


def is_lark(source: str) -> bool:
    """Lark opens with a directive or with `name:`."""
    return bool(re.match(rf"\ufeff?{_BLANK}{_LINE_BREAKS}(?:%|[?!]*{_NAME}\s*(?:[.\[{{]|:(?![:=])))", source))


@cache
def library_terminals(library: str) -> dict[str, str]:
    """The regex of each terminal that `%import` offers, by name, from the `lark` package's own files."""
    source = files("lark").joinpath(f"grammars/{library}.lark").read_text()
    grammar, _ = load_grammar(source, library, [], False)  # type: ignore[no-untyped-call]
    written = {name for name, _ in grammar.term_defs}
    terminals, _, _ = grammar.compile([], written)
    return {str(each.name): each.pattern.to_regexp() for each in terminals if each.name in written}


def is_terminal(name: str) -> bool:
    return name.isupper()


class LarkSyntax:
    """Parses a grammar. Drops prefixes, priorities and aliases, which shape only the parse tree."""

    def __init__(self, source: str) -> None:
        self.scanner = scanner = Scanner("Lark", source, _BLANK)
        self.definitions: dict[str, Expression] = {}
        self.defined_at: dict[str, int] = {}
        self.parameters: dict[str, tuple[str, ...]] = {}
        """The parameter names of each template."""
        self.ignored: list[tuple[Expression, int]] = []
        """Each `%ignore`, and its offset."""
        self._uses: list[Name | Instance] = []
        self._bound: tuple[str, ...] = ()
        while not scanner.take(rf"{_LINE_BREAKS}\Z"):
            scanner.take(_LINE_BREAKS)
            self._statement()
            scanner.expect(r"\n|\Z", "the end of the line")
        for use in self._uses:
            self._check(use)

    def _check(self, use: Name | Instance) -> None:
        if use.name not in self.definitions:
            hint = f"; add '%import common.{use.name}'" if use.name in library_terminals("common") else ""
            raise self.scanner.error(f"'{use.name}' is not defined{hint}", use.at)
        wanted = len(self.parameters.get(use.name, ()))
        if wanted != (given := len(use.arguments) if isinstance(use, Instance) else 0):
            raise self.scanner.error(f"'{use.name}' takes {wanted} in braces, but is given {given}", use.at)

    def _statement(self) -> None:
        scanner = self.scanner
        if scanner.take(r"%import\b"):
            self._import()
        elif found := scanner.take(r"%ignore\b"):
            self.ignored.append((self._options(), found.start()))
        elif scanner.take(r"%declare\b"):
            self._declare()
        elif found := scanner.take(r"%(extend|override)\b"):
            self._redefine(keeps_old=found[1] == "extend")
        elif not scanner.take(r"%llguidance\s*\{\s*\}"):  # a customary header, which sets nothing
            self._define(*self._definition())

    def _declare(self) -> None:
        while name := self.scanner.take(_NAME):
            self._define(name[0], Regexp(r"[^\x00-\U0010ffff]", "", name.start()), name.start())
            detail = (
                f"{name[0]} has no text, since only a postlexer makes it. What needs it is never written."
            )
            self.scanner.narrow("%declare", detail, name.start())

    def _redefine(self, keeps_old: bool) -> None:
        name, body, at = self._definition()
        if name not in self.definitions:
            raise self.scanner.error(f"'{name}' must be defined before %extend or %override", at)
        old = self.definitions[name]
        old_options = old.options if isinstance(old, Options) else (old,)
        self.definitions[name] = Options((body, *old_options)) if keeps_old else body

    def _definition(self) -> tuple[str, Expression, int]:
        scanner = self.scanner
        self._refuse_unsupported()
        head = scanner.expect(rf"[?!]{{0,2}}({_NAME})", "a rule, as in 'name: ...'")
        if attributes := scanner.take(r"\[[^\]\n]{0,80}\]?"):
            raise scanner.error(f"rule attributes are not supported: {attributes[0]}")
        if not is_terminal(head[1]) and scanner.take(r"\{"):
            self._bound = self._listed(lambda: scanner.expect(_NAME, "a parameter's name")[0], "}")
            if self.parameters.setdefault(head[1], self._bound) != self._bound:
                raise scanner.error(f"'{head[1]}' had other parameters before")
        self._refuse_unsupported()
        scanner.take(r"\.[+-]?\d+")
        scanner.expect(r":(?![:=])", f"':' after '{head[1]}'")
        body, self._bound = self._options(), ()
        return head[1], body, head.start()

    def _listed(self, read_one: Callable[[], T], closing: str) -> tuple[T, ...]:
        items = [read_one()]
        while self.scanner.take(","):
            items.append(read_one())
        self.scanner.expect(re.escape(closing), f"'{closing}'")
        return tuple(items)

    def _define(self, name: str, body: Expression, at: int) -> None:
        if name in self.definitions:
            raise self.scanner.error(f"'{name}' is defined twice; join its forms with '|'", at)
        self.definitions[name], self.defined_at[name] = body, at

    def _import(self) -> None:
        scanner = self.scanner
        library = scanner.expect(
            rf"({'|'.join(LIBRARIES)})\b", f"one of {', '.join(LIBRARIES)} to import from"
        )[0]
        if scanner.take(r"\("):
            self._listed(lambda: self._import_one(library), ")")
        else:
            scanner.expect(r"\.", "'.' or '('")
            self._import_one(library)

    def _import_one(self, library: str) -> None:
        scanner, regexes = self.scanner, library_terminals(library)
        name = scanner.expect(_NAME, "a terminal's name")[0]
        if name not in regexes:
            raise scanner.error(f"'{library}' has no terminal '{name}'; it has {', '.join(regexes)}")
        alias = scanner.expect(_NAME, "a name after '->'")[0] if scanner.take("->") else name
        terminal = Regexp(regexes[name], "", scanner.at)
        if self.definitions.get(alias) != terminal:
            self._define(alias, terminal, scanner.at)

    def _options(self) -> Expression:
        options = [self._series()]
        while self.scanner.take(rf"{_LINE_BREAKS}\|"):
            options.append(self._series())
        return options[0] if len(options) == 1 else Options(tuple(options))

    def _series(self) -> Expression:
        items = []
        while not self.scanner.peek(r"[|)\]\n]|->|\Z"):
            items.append(self._counted(self._atom()))
        if self.scanner.take("->"):
            self.scanner.expect(_NAME, "an alias after '->'")
        return items[0] if len(items) == 1 else Series(tuple(items))

    def _counted(self, item: Expression) -> Expression:
        if tilde := self.scanner.take(r"~ *(\d{1,9})(?: *\.\. *(\d{1,9}))?"):
            return Counted(item, *self.scanner.ordered(int(tilde[1]), int(tilde[2] or tilde[1])))
        counts = self.scanner.counts()
        return Counted(item, *counts) if counts else item

    def _atom(self) -> Expression:
        scanner = self.scanner
        if name := scanner.take(_NAME):
            return self._use(name[0], name.start())
        if quoted := scanner.take(rf"({_QUOTED})(i\b)?"):
            string = String(self._unquoted(quoted[1]), bool(quoted[2]), quoted.start())
            return self._range(string) if scanner.take(r"\.\.") else string
        if regexp := scanner.take(_REGEXP) or scanner.take(_VERBOSE_REGEXP):
            return Regexp(regexp[1], regexp[2], regexp.start())
        if bracket := scanner.take(r"[(\[]"):
            with scanner.nested():
                group = self._options()
            closing = ")" if bracket[0] == "(" else "]"
            scanner.expect(_LINE_BREAKS + re.escape(closing), f"'{closing}'")
            return group if closing == ")" else Counted(group, 0, 1)
        self._refuse_unsupported()
        at = scanner.expect(r"%json\b", "a string, a /regex/, a name, '(' or '['").start()
        return Json(self._json_text(), at)

    def _use(self, name: str, at: int) -> Expression:
        use: Name | Instance = Name(name, at)
        if self.scanner.take(r"\{(?!\s*[\d,])"):  # digits would be a count
            with self.scanner.nested():
                use = Instance(name, self._listed(self._argument, "}"), at)
        if isinstance(use, Instance) or name not in self._bound:
            self._uses.append(use)
        return use

    def _argument(self) -> Expression:
        if self.scanner.peek(r"[(\[]"):
            raise self.scanner.error("a template's argument cannot be a group; make it a rule")
        return self._atom()

    def _unquoted(self, quoted: str) -> str:
        for escaped in re.findall(r"\\(.)", quoted):
            # Lark keeps the backslash of an unknown escape and other readers drop it, so refuse it.
            if escaped not in "\"'\\/bfnrtxuU":
                raise self.scanner.error(f"unknown escape '\\{escaped}'")
        return self.scanner.unescaped(quoted[1:-1])

    def _range(self, first: String) -> Expression:
        last = self._unquoted(self.scanner.expect(_QUOTED, "a quoted character after '..'")[0])
        if len(first.text) != 1 or len(last) != 1 or first.ignore_case:
            raise self.scanner.error("each end of a range must be one character, with no flag")
        self.scanner.ordered(ord(first.text), ord(last))
        return Regexp(f"[{re.escape(first.text)}-{re.escape(last)}]", "", self.scanner.at)

    def _json_text(self) -> str:
        scanner = self.scanner
        start = scanner.expect(r"\s*(?=\{|true|false)", "a JSON Schema after %json").end()
        try:
            _, scanner.at = json.JSONDecoder().raw_decode(scanner.source, start)
        except (ValueError, RecursionError) as error:
            raise scanner.error(f"%json is not followed by usable JSON: {error}") from None
        return scanner.source[start : scanner.at]

    def _refuse_unsupported(self) -> None:
        for expression, feature in _UNSUPPORTED.items():
            if (found := self.scanner.peek(expression)) and found[0] != "%json":
                raise self.scanner.error(f"{feature} are not supported: {found[0]}")
