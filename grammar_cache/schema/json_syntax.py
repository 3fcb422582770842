"""JSON's punctuation, whitespace and strings, as grammar nodes."""

import json
from string import hexdigits
from typing import Any

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId, Scope
from grammar_cache.regular.charset import CharSet
from grammar_cache.schema.languages import Language
from grammar_cache.schema.values import compact, plainest

MAX_INDENT_PER_LEVEL = 8
MAX_INDENT = 256

_CONTROLS = CharSet.between(0, 0x1F)
_NEEDS_ESCAPE = _CONTROLS | CharSet.of('"\\')
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))


class JsonSyntax:
    def __init__(self, builder: GrammarBuilder, allow_whitespace: bool) -> None:
        self._b = b = builder
        self._spellings: dict[CharSet, NodeId] = {}
        space = b.text(" ") if allow_whitespace else NOTHING
        indent = b.indent(b.chars(CharSet.of(" \t")), MAX_INDENT_PER_LEVEL, MAX_INDENT)
        new_line = b.seq(b.optional(b.text("\r")), b.text("\n"), indent) if allow_whitespace else NOTHING
        self._gap = b.alt(EMPTY, space, new_line)
        self.comma = b.seq(b.text(","), self._gap)
        self.colon = b.seq(b.alt(b.text(":"), b.seq(space, b.text(":"))), self._gap)

    def enclosed(self, brackets: str, contents: NodeId, may_be_empty: bool) -> NodeId:
        b = self._b
        inside = b.alt(EMPTY if may_be_empty else NOTHING, b.seq(contents, self._gap))
        return b.wrap(Scope(b.seq(b.text(brackets[0]), self._gap, inside, b.text(brackets[1]))))

    def string(self, language: Language) -> NodeId:
        b = self._b
        return b.seq(
            b.text('"'), b.automaton(language.dfa, language.min, language.max, self._spelled), b.text('"')
        )

    def written(self, value: Any) -> str:
        """A value as declared, but for each string that the model's tokens can spell only with escapes."""
        if isinstance(value, dict):
            return "{" + ",".join(f"{self.written(key)}:{self.written(value[key])}" for key in value) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.written, value)) + "]"
        text = compact(plainest(value))
        return text if all(map(self._b.alphabet.has, text)) else json.dumps(value)

    def scalars(self, values: list[Any]) -> list[str]:
        """Every spelling of some constants that are no containers."""
        return [*map(self.written, values), *(compact(each) for each in values if isinstance(each, float))]

    def _spelled(self, members: CharSet) -> NodeId:
        """One character of a string: as itself, or as an escape."""
        if members not in self._spellings:
            b = self._b
            letters = CharSet.of(
                letter for character, letter in _SHORT_ESCAPES.items() if members.has(character)
            )
            escape = b.seq(
                b.text("\\"), b.alt(b.chars(letters), b.seq(b.text("u"), self._hex_codes(members)))
            )
            self._spellings[members] = b.alt(b.chars(members - _NEEDS_ESCAPE), escape)
        return self._spellings[members]

    def _hex_codes(self, members: CharSet) -> NodeId:
        """What may follow `\\u`: any code in a free string, and elsewhere what has no other spelling."""
        b = self._b

        def digits(*allowed: str) -> NodeId:
            return b.seq(*(b.chars(CharSet.of(each.lower() + each.upper())) for each in allowed))

        x = hexdigits
        if ~members:
            controls = [f"{ord(character):02x}" for character in (members & _CONTROLS).characters()]
            by_row = {row: "".join(code[1] for code in controls if code[0] == row) for row in "01"}
            return b.alt(*(digits("0", "0", row, columns) for row, columns in by_row.items()))
        pair = b.seq(digits("d", "89ab", x, x), b.text("\\u"), digits("d", "cdef", x, x))
        return b.alt(digits("0123456789abcef", x, x, x), digits("d", "01234567", x, x), pair)
