"""The grammar of `Literals`, such as Python's keyword arguments, where it differs from JSON's."""

from functools import partial
from typing import Any

from grammar_cache.arguments.literal_reader import (
    PUNCTUATION,
    PYTHON_QUOTES,
    literal_key_to_json,
    literal_to_json,
)
from grammar_cache.arguments.raw_strings import RawStrings
from grammar_cache.arguments.reading import PYTHON_CONSTANTS
from grammar_cache.constraint import Literals
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.nodes import NodeId, Quoted
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa
from grammar_cache.schema.json_syntax import JsonSyntax
from grammar_cache.schema.string_language import StringLanguage

_SPACE = CharSet.of(" ")
_IN_BARE_KEY = ~(CharSet.between(0, 0x20) | CharSet.of(PUNCTUATION + "\"'<"))
_BARE_KEYS = Dfa(
    (((_IN_BARE_KEY, 1),), ((_IN_BARE_KEY, 1), (_SPACE, 2)), ((_IN_BARE_KEY, 1), (_SPACE, 2))), frozenset({1})
)
"""The keys that need no quotes. Spaces may stand only inside such a key."""


class LiteralSyntax(JsonSyntax):
    def __init__(
        self,
        builder: GrammarBuilder,
        allow_whitespace: bool,
        literals: Literals,
        inner: JsonSyntax | None = None,
    ) -> None:
        """With `inner`, the syntax of nested values, this is the syntax of the outermost object."""
        super().__init__(builder, allow_whitespace)
        self.to_json = partial(literal_to_json, literals)
        self.key_to_json = partial(literal_key_to_json, literals)
        self._braces, self._assignment = (literals.brackets, literals.assignment) if inner else ("{}", ":")
        self._has_bare_keys = bool(inner) or literals.bare_inner_keys
        self._inner = inner or self
        self.colon = self._gap  # the `=` or `:` is part of the key's text
        self._raw = RawStrings(builder, quote, quote) if (quote := literals.raw_quote) else None
        self._short_escapes = {**self._short_escapes, "'": "'"}
        self._never_raw -= CharSet.of("\n\t")  # some chat templates do not escape these

    def text(self, written: str) -> NodeId:
        return self._b.framing(written)

    def enclosed(self, brackets: str, contents: NodeId, may_be_empty: bool) -> NodeId:
        return super().enclosed(self._braces if brackets == "{}" else brackets, contents, may_be_empty)

    def string(self, language: StringLanguage) -> NodeId:
        if self._raw:
            return self._raw.string(language)
        b = self._b
        insides = {quote: b.wrap(Quoted(self._escaped(language, quote), quote)) for quote in PYTHON_QUOTES}
        return b.alt(*(b.seq(b.text(quote), inside, b.text(quote)) for quote, inside in insides.items()))

    def key(self, name: str) -> str:
        is_bare = self._has_bare_keys and _BARE_KEYS.accepts(name) and self._b.can_spell(name)
        return (name if is_bare else self.written(name)) + self._assignment

    def any_key(self, language: StringLanguage) -> NodeId:
        # Double quotes only, as for declared keys: a declared key begun in single quotes is a dead end.
        b, keys = self._b, self._raw.string(language) if self._raw else super().string(language)
        if self._has_bare_keys:
            keys = b.alt(b.automaton(language.dfa & _BARE_KEYS, language.min, language.max), keys)
        return b.seq(keys, b.text(self._assignment))

    def written(self, value: Any) -> str:
        if isinstance(value, dict):
            return self._braces[0] + super().written(value)[1:-1] + self._braces[1]
        return self._raw.written(value) if self._raw and isinstance(value, str) else super().written(value)

    def scalars(self, values: list[Any]) -> list[str]:
        texts = super().scalars(values)
        constants = [python for python, json in PYTHON_CONSTANTS.items() if json in texts]
        return [*texts, *constants, *(_single_quoted(text) for text in texts if text[0] == '"')]

    def one_of(self, values: list[Any]) -> NodeId:
        if not self._raw:
            return super().one_of(values)
        strings = [value for value in values if isinstance(value, str)]
        others = super().one_of([value for value in values if not isinstance(value, str)])
        return self._b.alt(self._raw.one_of(strings), others)

    def _written_member(self, key: str, value: Any) -> str:
        return self.key(key) + self._inner.written(value)


def _single_quoted(json_string: str) -> str:
    return "'" + json_string[1:-1].replace('\\"', '"').replace("'", "\\'") + "'"
