"""The grammar of `Tags`, and of the JSON inside them."""

from dataclasses import replace
from functools import partial
from typing import Any

from grammar_cache.arguments.raw_strings import RawStrings, unwritable
from grammar_cache.arguments.tag_reader import ParameterTypes, tag_key_to_json, tags_to_json
from grammar_cache.constraint import Tags
from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import Approximated, NodeId, Scope
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa
from grammar_cache.schema.json_syntax import JsonSyntax
from grammar_cache.schema.string_language import StringLanguage


class TagSyntax(JsonSyntax):
    """The outermost object's syntax. A key's opening tag is the comma, and a value closes itself."""

    def __init__(
        self, builder: GrammarBuilder, tags: Tags, types: ParameterTypes, raw: RawStrings, inner: JsonSyntax
    ) -> None:
        super().__init__(builder, allow_whitespace=False)
        self.to_json = partial(tags_to_json, tags, types)
        self.key_to_json = partial(tag_key_to_json, tags)
        self.shortest_comma, self.comma, self.colon = tags.before_key, builder.framing(tags.before_key), EMPTY
        self._tags = tags
        self._raw = raw
        self._inner = inner
        in_key = ~CharSet.of(tags.before_key[0] + tags.after_key[0])
        self._keys = Dfa((((in_key, 0),),), frozenset({0}))

    def text(self, written: str) -> NodeId:
        return self._b.framing(written)

    def enclosed(self, brackets: str, contents: NodeId, may_be_empty: bool) -> NodeId:
        b = self._b
        inside = b.alt(EMPTY if may_be_empty else NOTHING, b.seq(self.comma, contents))
        return b.wrap(Scope(b.seq(inside, b.framing(self._tags.closing))))

    def key(self, name: str) -> str:
        if not (self._keys.accepts(name) and self._b.can_spell(name)):
            raise unwritable(name)
        return name + self._tags.after_key

    def any_key(self, language: StringLanguage) -> NodeId:
        key = self._b.automaton(language.dfa & self._keys, language.min, language.max)
        return self._b.seq(key, self._b.framing(self._tags.after_key))

    def written(self, value: Any) -> str:
        members = (self._tags.before_key + self._written_member(*member) for member in value.items())
        return "".join(members) + self._tags.closing

    def _written_member(self, key: str, value: Any) -> str:
        if isinstance(value, str):
            return self.key(key) + self._raw.written(value)
        return self.key(key) + self._tags.before_json + self._inner.written(value) + self._tags.after_value


class JsonWithoutMarker(JsonSyntax):
    """JSON whose strings may not contain the closing tag, which would end the parameter early."""

    def __init__(self, builder: GrammarBuilder, allow_whitespace: bool, raw: RawStrings) -> None:
        super().__init__(builder, allow_whitespace)
        self._raw = raw

    def string(self, language: StringLanguage) -> NodeId:
        exact = super().string(replace(language, dfa=language.dfa & self._raw.allowed))
        return self._b.wrap(Approximated(exact, super().string(language)))

    def written(self, value: Any) -> str:
        if isinstance(value, str) and not self._raw.allowed.accepts(value):
            raise unwritable(value)
        return super().written(value)


def syntax_in_tags(
    builder: GrammarBuilder, allow_whitespace: bool, tags: Tags, raw: RawStrings
) -> JsonSyntax:
    if "\n" in tags.after_value:  # no JSON string holds a line break
        return JsonSyntax(builder, allow_whitespace)
    return JsonWithoutMarker(builder, allow_whitespace, raw)
