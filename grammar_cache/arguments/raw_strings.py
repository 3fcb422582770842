"""Strings that have no escapes, and so cannot hold the marker that closes them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from grammar_cache.arguments.reading import escaped
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.endings import Endings
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import Approximated, Checked, NodeId, Quoted
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.respelling import respell
from grammar_cache.notations.free_text import risky_ends, text_without
from grammar_cache.regular.dfa import ANY_TEXT, Dfa
from grammar_cache.schema.checks import ToJson
from grammar_cache.schema.json_syntax import as_quote
from grammar_cache.schema.string_language import StringLanguage


class RawStrings:
    def __init__(self, builder: GrammarBuilder, opener: str, closer: str) -> None:
        self._b = builder
        self._opener = opener
        self._closer = closer
        self.to_json: ToJson = partial(_to_json, opener, closer)
        self.allowed = ANY_TEXT
        """The strings without the closing marker: all strings, if the marker is a control token."""
        if builder.can_spell(marker := closer.strip()):
            self.allowed = text_without((marker,), risky_ends((marker,), frozenset({closer})))

    def string(self, language: StringLanguage) -> NodeId:
        if language.grammar:
            return self._sentence(language.grammar)
        b, dfa = self._b, language.dfa & self.allowed
        inside = as_quote(b, b.automaton(dfa, language.min, language.max), replace(language, dfa=dfa))
        inside = b.wrap(Quoted(inside, self._closer))
        if len(dfa.edges) > len(language.dfa.edges):
            # To see the string's end, masks need a costly state for each character of the marker.
            # So every string that could contain the marker shares one automaton in the mask grammar.
            inside = b.wrap(Approximated(inside, b.automaton(self.allowed, exact_masks=True)))
        return self._enclosed(inside)

    def one_of(self, texts: Iterable[str]) -> NodeId:
        return self._enclosed(self._b.one_of(map(self.writable, texts)))

    def written(self, value: str) -> str:
        return self._opener + self.writable(value) + self._closer

    def writable(self, text: str) -> str:
        if not (self._b.can_spell(text) and self.allowed.accepts(text)):
            raise unwritable(text)
        return text

    def _sentence(self, grammar: Grammar) -> NodeId:
        """Intersecting a grammar with the DFA would be too large, so a check keeps the marker out."""
        b = self._b
        inside = b.wrap(Quoted(respell(b, grammar, b.chars), self._closer))
        if self.allowed is not ANY_TEXT:
            shortest = self.writable(Endings(Parser(grammar), len).shortest(grammar.root))
            inside = b.wrap(Checked(inside, _Within(self.allowed), shortest))
        return self._enclosed(inside)

    def _enclosed(self, inside: NodeId) -> NodeId:
        return self._b.seq(self._b.framing(self._opener), inside, self._b.framing(self._closer))


@dataclass(frozen=True)
class _Within:
    texts: Dfa

    def passes(self, text: str) -> bool:
        return self.texts.accepts(text)

    def identity(self, text: str) -> None:
        return None


def unwritable(text: str) -> ConstraintError:
    return ConstraintError(
        f"The model's call format cannot write {text!r:.100}, since it has no escapes for its own markers "
        "or for characters that the model lacks. Change that key or value.",
        "unsatisfiable_constraint",
    )


def _to_json(opener: str, closer: str, text: str) -> str:
    return f'"{escaped(text.removeprefix(opener).removesuffix(closer))}"'
