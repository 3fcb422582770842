"""Reads the text of a Lark grammar into its definitions."""

import json
import re
from dataclasses import dataclass, field

from grammar_cache.notations.lark.common import common_terminals
from grammar_cache.notations.scanner import Scanner

_BLANK = r"(?:[ \t\r\f]|\\[ \r]*\n|(?://|#)[^\n]*)*+"
_LINE_BREAKS = rf"(?:\n{_BLANK})*+"
_NAME = r"[A-Za-z_]\w*+(?:-\w+)*+"
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_UNSUPPORTED = {
    r"<[^>\s]{1,80}>": "special tokens",
    r"@[\w-]{1,80}": "references to other grammars",
    r"\{[^}\n]{0,80}\}": "templates",
    r"%\w{1,80}": "directives other than %import, %ignore and %json",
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


Expression = String | Regexp | Name | Json | Series | Options | Counted


def is_lark(source: str) -> bool:
    """Lark opens with a directive or with `name:`."""
    return bool(re.match(rf"\ufeff?{_BLANK}{_LINE_BREAKS}(?:%|[?!]*{_NAME}\s*(?:[.\[{{]|:(?![:=])))", source))


def is_terminal(name: str) -> bool:
    return name.isupper()


class LarkSyntax:
    """Leaves out prefixes, priorities and aliases, which shape a parse tree but not the language."""

    def __init__(self, source: str) -> None:
        self.scanner = scanner = Scanner("Lark", source, _BLANK)
        self.definitions: dict[str, Expression] = {}
        self.defined_at: dict[str, int] = {}
        self.ignored: list[tuple[Expression, int]] = []
        """Each `%ignore`, and where it stands."""
        self._uses: list[Name] = []
        while not scanner.take(rf"{_LINE_BREAKS}\Z"):
            scanner.take(_LINE_BREAKS)
            self._statement()
            scanner.expect(r"\n|\Z", "the end of the line")
        for use in self._uses:
            if use.name not in self.definitions:
                hint = f"; add '%import common.{use.name}'" if use.name in common_terminals() else ""
                raise scanner.error(f"'{use.name}' is not defined{hint}", use.at)

    def _statement(self) -> None:
        scanner = self.scanner
        if scanner.take(r"%import\b"):
            self._import()
        elif found := scanner.take(r"%ignore\b"):
            self.ignored.append((self._options(), found.start()))
        elif not scanner.take(r"%llguidance\s*\{\s*\}"):  # a customary header, which sets nothing
            self._definition()

    def _definition(self) -> None:
        scanner = self.scanner
        self._refuse_unsupported()
        head = scanner.expect(rf"[?!]{{0,2}}({_NAME})", "a rule, as in 'name: ...'")
        if attributes := scanner.take(r"\[[^\]\n]{0,80}\]?"):
            raise scanner.error(f"rule attributes are not supported: {attributes[0]}")
        self._refuse_unsupported()
        scanner.take(r"\.[+-]?\d+")
        scanner.expect(r":(?![:=])", f"':' after '{head[1]}'")
        self._define(head[1], self._options(), head.start())

    def _define(self, name: str, body: Expression, at: int) -> None:
        if name in self.definitions:
            raise self.scanner.error(f"'{name}' is defined twice; join its forms with '|'", at)
        self.definitions[name], self.defined_at[name] = body, at

    def _import(self) -> None:
        scanner = self.scanner
        scanner.expect(r"common\b", "'common', which is all that can be imported")
        if scanner.take(r"\("):
            self._import_one()
            while scanner.take(","):
                self._import_one()
            scanner.expect(r"\)", "')'")
        else:
            scanner.expect(r"\.", "'.' or '('")
            self._import_one()

    def _import_one(self) -> None:
        scanner = self.scanner
        name = scanner.expect(_NAME, "a terminal's name")[0]
        if name not in common_terminals():
            raise scanner.error(f"'common' has no '{name}'; it has {', '.join(common_terminals())}")
        alias = scanner.expect(_NAME, "a name after '->'")[0] if scanner.take("->") else name
        terminal = Regexp(common_terminals()[name], "", scanner.at)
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
            self._uses.append(Name(name[0], name.start()))
            return self._uses[-1]
        if quoted := scanner.take(rf"({_QUOTED})(i\b)?"):
            string = String(self._unquoted(quoted[1]), bool(quoted[2]), quoted.start())
            return self._range(string) if scanner.take(r"\.\.") else string
        if regexp := scanner.take(r"/((?:[^/\\\n]|\\.)++)/([imslux]*)"):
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

    def _unquoted(self, quoted: str) -> str:
        for escaped in re.findall(r"\\(.)", quoted):
            # Lark keeps the backslash of these, and other readers drop it.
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
