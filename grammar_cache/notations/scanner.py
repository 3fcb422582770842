"""Steps through a grammar's text, for the readers of EBNF and Lark."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from grammar_cache.compiled import Note
from grammar_cache.errors import ConstraintError

MAX_GRAMMAR_LENGTH = 1_000_000
MAX_GROUP_DEPTH = 100
EBNF_NAME = r"[A-Za-z_][\w.-]*"

_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)", re.DOTALL | re.ASCII)
_LETTER_ESCAPES = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))


def is_ebnf(source: str) -> bool:
    """Only EBNF opens with `name ::=`."""
    return bool(re.match(rf"\ufeff?(?:\s|#[^\n]*)*+{EBNF_NAME}\s*::=", source))


class Scanner:
    def __init__(self, notation: str, source: str, blank: str) -> None:
        """`blank` is a regex for the whitespace and comments to skip."""
        self._notation = notation
        self._blank = re.compile(blank)
        self._depth = 0
        self.source = source.removeprefix("\ufeff")
        self.at = 0
        self.notes: list[Note] = []
        if len(source) > MAX_GRAMMAR_LENGTH:
            raise self.error(f"it is longer than the limit of {MAX_GRAMMAR_LENGTH:,} characters")
        if "\0" in source:
            raise self.error(
                "it holds a raw NUL character; write \\x00 if one is meant", self.source.index("\0")
            )

    def peek(self, expression: str) -> re.Match[str] | None:
        if blank := self._blank.match(self.source, self.at):
            self.at = blank.end()
        return re.compile(expression, re.ASCII).match(self.source, self.at)

    def take(self, expression: str) -> re.Match[str] | None:
        if found := self.peek(expression):
            self.at = found.end()
        return found

    def expect(self, expression: str, what: str) -> re.Match[str]:
        if found := self.take(expression):
            return found
        upcoming = self.source[self.at : self.at + 20].partition("\n")[0]
        raise self.error(f"expected {what}, found {repr(upcoming) if upcoming else 'the end of the line'}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise self.error(f"groups nest deeper than the limit of {MAX_GROUP_DEPTH}")
        yield
        self._depth -= 1

    def counts(self) -> tuple[int, int | None] | None:
        """Reads `*`, `+`, `?` or `{least,most}`, if one comes next."""
        if sign := self.take(r"[*+?]"):
            return int(sign[0] == "+"), 1 if sign[0] == "?" else None
        if braces := self.take(r"\{\s*(?=[\d,])(\d{0,9})\s*(,\s*(?:(\d{1,9})|-1)?\s*)?\}"):
            least = int(braces[1] or 0)
            return self.ordered(least, least if not braces[2] else int(braces[3]) if braces[3] else None)
        return None

    def ordered(self, least: int, most: int | None) -> tuple[int, int | None]:
        if most is not None and most < least:
            raise self.error("a range is out of order")
        return least, most

    def unescaped(self, text: str) -> str:
        def character(escape: re.Match[str]) -> str:
            name = escape[1]
            if len(name) > 1 and int(name[1:], 16) <= 0x10FFFF:
                return chr(int(name[1:], 16))
            if name.isalnum() and name not in _LETTER_ESCAPES:
                raise self.error(f"unknown escape '\\{name}'")
            return _LETTER_ESCAPES.get(name, name)

        # The round trip through UTF-16 joins a pair of escaped surrogates into one character.
        return (
            _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        )

    def line(self, at: int) -> int:
        return self.source.count("\n", 0, at) + 1

    def narrow(self, keyword: str, detail: str, at: int) -> None:
        """Notes that fewer texts are allowed than the grammar says."""
        if (note := Note(f"/line:{self.line(at)}", keyword, "narrowed", detail)) not in self.notes:
            self.notes.append(note)

    def error(self, problem: str, at: int | None = None) -> ConstraintError:
        line = self.line(self.at if at is None else at)
        return ConstraintError(
            f"The {self._notation} grammar cannot be used: line {line}: {problem}.", "invalid_grammar"
        )
