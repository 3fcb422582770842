"""JSON's punctuation, whitespace and strings, as grammar nodes."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from string import hexdigits
from typing import Any

from grammar_cache.grammar.builder import EMPTY, MAX_MASKED_TEXTS, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId, Quote, QuotedReading, Scope
from grammar_cache.grammar.respelling import respell
from grammar_cache.regular.charset import CharSet
from grammar_cache.schema.checks import ToJson
from grammar_cache.schema.string_language import StringLanguage
from grammar_cache.schema.values import compact, plainest

MAX_INDENT_PER_LEVEL = 8
MAX_INDENT = 256

_CONTROLS = CharSet.between(0, 0x1F)
_PRINTABLE_ASCII = CharSet.between(0x20, 0x7F)
_ASTRAL = CharSet.between(0x10000, 0x10FFFF)
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))


def as_quote(
    builder: GrammarBuilder,
    inside: NodeId,
    language: StringLanguage,
    escapes: tuple[tuple[str, str], ...] = (),
) -> NodeId:
    """Wraps a string's contents in a quote node if the string has `x-quote`."""
    if language.quoted_at is None:
        return inside
    if language.is_date:
        return builder.wrap(QuotedReading(inside, "date", language.quoted_at))
    least = max(language.min, 1)
    return builder.wrap(Quote(inside, language.dfa, least, language.max, escapes, language.quoted_at))


class JsonSyntax:
    """How values are spelled in JSON. Subclasses in `grammar_cache/arguments/` spell other notations."""

    def __init__(self, builder: GrammarBuilder, allow_whitespace: bool) -> None:
        self._b = b = builder
        self._spellings: dict[tuple[CharSet, str], NodeId] = {}
        self._never_raw = _CONTROLS | CharSet.of("\\")
        self._short_escapes: Mapping[str, str] = _SHORT_ESCAPES
        self.to_json: ToJson = str
        self.key_to_json: ToJson = str
        space = b.text(" ") if allow_whitespace else NOTHING
        indent = b.indent(b.chars(CharSet.of(" \t")), MAX_INDENT_PER_LEVEL, MAX_INDENT)
        new_line = b.seq(b.optional(b.text("\r")), b.text("\n"), indent) if allow_whitespace else NOTHING
        self._gap = b.alt(EMPTY, space, new_line)
        self.shortest_comma = ","
        self.comma = b.seq(b.text(","), self._gap)
        self.colon = b.seq(b.alt(b.text(":"), b.seq(space, b.text(":"))), self._gap)

    def text(self, written: str) -> NodeId:
        """The node for all or part of a text that `key` or `scalars` returned."""
        return self._b.text(written)

    def enclosed(self, brackets: str, contents: NodeId, may_be_empty: bool) -> NodeId:
        b = self._b
        inside = b.alt(EMPTY if may_be_empty else NOTHING, b.seq(contents, self._gap))
        return b.wrap(Scope(b.seq(b.text(brackets[0]), self._gap, inside, b.text(brackets[1]))))

    def string(self, language: StringLanguage) -> NodeId:
        return self._b.seq(self._b.text('"'), self._escaped(language, '"'), self._b.text('"'))

    def key(self, name: str) -> str:
        """The text of a declared key, up to `colon`."""
        return self.written(name)

    def any_key(self, language: StringLanguage) -> NodeId:
        return self.string(language)

    def written(self, value: Any) -> str:
        """A value's compact text. A string is escaped to ASCII only if the vocabulary cannot spell it."""
        if isinstance(value, dict):
            return "{" + ",".join(self._written_member(*member) for member in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self.written, value)) + "]"
        text = compact(plainest(value))
        return text if self._b.can_spell(text) else json.dumps(value)

    def scalars(self, values: list[Any]) -> list[str]:
        """Every allowed spelling of these scalar constants."""
        return [*map(self.written, values), *(compact(each) for each in values if isinstance(each, float))]

    def one_of(self, values: list[Any]) -> NodeId:
        """The grammar of any one of these scalar constants."""
        b, scalars = self._b, self.scalars(values)
        strings = {text[1:-1] for text in scalars if text[0] == '"'}
        if len(strings) <= MAX_MASKED_TEXTS:
            return b.one_of(scalars)
        # The mask grammar leaves out so long a list. Keep the quotes outside it, where masks see them.
        quoted = b.seq(b.text('"'), b.one_of(strings), b.text('"'))
        return b.alt(b.one_of(text for text in scalars if text[0] != '"'), quoted)

    def _written_member(self, key: str, value: Any) -> str:
        return f"{self.key(key)}:{self.written(value)}"

    def _escaped(self, language: StringLanguage, quote: str) -> NodeId:
        """The grammar of a string's contents, escaped for the quotation mark `quote`."""
        if language.grammar:
            return respell(self._b, language.grammar, partial(self._spelled, quote))
        inside = self._b.automaton(language.dfa, language.min, language.max, partial(self._spelled, quote))
        escaped = (_CONTROLS | CharSet.of("\\" + quote)).characters() if language.quoted_at else ()
        escapes = tuple((each, "\\" + self._short_escapes.get(each, f"u{ord(each):04x}")) for each in escaped)
        return as_quote(self._b, inside, language, escapes)

    def _spelled(self, quote: str, members: CharSet) -> NodeId:
        """One character of a string: as itself, or as an escape."""
        if (members, quote) not in self._spellings:
            b = self._b
            letters = CharSet.of(
                letter for character, letter in self._short_escapes.items() if members.has(character)
            )
            escape = b.seq(
                b.text("\\"), b.alt(b.chars(letters), b.seq(b.text("u"), self._hex_codes(members)))
            )
            raw = b.chars(members - self._never_raw - CharSet.of(quote))
            self._spellings[members, quote] = b.alt(raw, escape)
        return self._spellings[members, quote]

    def _hex_codes(self, members: CharSet) -> NodeId:
        """What may follow `\\u`: any code in a free string, and elsewhere any but printable ASCII."""
        b, escaped = self._b, members - _PRINTABLE_ASCII if ~members else members
        single = self._hex(escaped & CharSet.between(0, 0xFFFF), 0, 4)
        if _ASTRAL - escaped:
            return single
        x = hexdigits
        high, low = (b.seq(*map(self._hex_digit, ("d", second, x, x))) for second in ("89ab", "cdef"))
        return b.alt(single, b.seq(high, b.text("\\u"), low))

    def _hex(self, members: CharSet, base: int, digits: int) -> NodeId:
        """The last `digits` hex digits of the code points `members`, all within 16**digits of `base`."""
        b = self._b
        if members.size in (0, 16**digits):
            return b.seq(*[self._hex_digit(hexdigits)] * digits) if members else NOTHING
        size, by_rest = 16 ** (digits - 1), defaultdict[NodeId, str](str)
        for digit in range(16):
            first = base + digit * size
            by_rest[self._hex(members & CharSet.between(first, first + size - 1), first, digits - 1)] += (
                f"{digit:x}"
            )
        return b.alt(*(b.seq(self._hex_digit(firsts), rest) for rest, firsts in by_rest.items()))

    def _hex_digit(self, allowed: str) -> NodeId:
        return self._b.chars(CharSet.of(allowed.lower() + allowed.upper()))
