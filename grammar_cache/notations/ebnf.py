"""Reads EBNF as llama.cpp and xgrammar write it (GBNF)."""

import re
from contextlib import ExitStack

from grammar_cache.compiled import Note
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.scanner import EBNF_NAME, Scanner
from grammar_cache.notations.token_rules import TokenRules
from grammar_cache.regular.charset import ANY_CHARACTER, CharSet
from grammar_cache.tokens.vocabulary import Vocabulary

_MEMBER = r"\\x[\da-fA-F]{2}|\\u[\da-fA-F]{4}|\\U[\da-fA-F]{8}|\\.|."


def lower_ebnf(builder: GrammarBuilder, source: str, vocabulary: Vocabulary) -> tuple[NodeId, list[Note]]:
    return _Reader(builder, source, vocabulary).read()


class _Reader:
    def __init__(self, builder: GrammarBuilder, source: str, vocabulary: Vocabulary) -> None:
        self._b = builder
        self._scanner = Scanner("EBNF", source, blank=r"(?:\s|#[^\n]*)*+")
        self._tokens = TokenRules(builder, self._scanner, vocabulary)
        self._rules: dict[str, NodeId] = {}
        self._first_use: dict[str, int] = {}

    def read(self) -> tuple[NodeId, list[Note]]:
        scanner, defined = self._scanner, set()
        while not scanner.take(r"\Z"):
            name = scanner.expect(rf"({EBNF_NAME})\s*::=", "a rule, as in 'name ::= ...'")[1]
            if name in defined:
                raise scanner.error(f"the rule '{name}' is defined twice; join its forms with '|'")
            defined.add(name)
            self._b.define(self._rule(name), self._choice())
        for name, at in self._first_use.items():
            if name not in defined:
                raise scanner.error(f"the rule '{name}' is not defined", at)
        if "root" not in defined:
            raise scanner.error("there is no rule named 'root'")
        self._tokens.finish()
        return self._rules["root"], scanner.notes

    def _rule(self, name: str) -> NodeId:
        if name not in self._rules:
            self._rules[name] = self._b.declare()
            self._first_use[name] = self._scanner.at
        return self._rules[name]

    def _choice(self) -> NodeId:
        options = [self._sequence()]
        while self._scanner.take(r"\|"):
            options.append(self._sequence())
        return self._b.alt_by_prefix(options)

    def _sequence(self) -> NodeId:
        items = []
        while not self._scanner.peek(rf"[|)]|\Z|{EBNF_NAME}\s*::="):
            item = self._atom()
            with ExitStack() as counts_read:
                while counts := self._scanner.counts():
                    counts_read.enter_context(self._scanner.nested())  # `a+?` is the group `(a+)?`
                    item = self._tokens.repeat(item, *counts)
            items.append(item)
        return self._b.seq(*items)

    def _atom(self) -> NodeId:
        scanner = self._scanner
        if quoted := scanner.take(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'"""):
            return self._b.text(scanner.unescaped(quoted[1] or quoted[2] or ""))
        if listed := scanner.take(r"\[(\^?)((?:[^\]\\]|\\.)*+)\]"):
            members = self._members(listed[2])
            return self._b.chars(~members if listed[1] else members)
        if scanner.take(r"\."):
            return self._b.chars(ANY_CHARACTER)
        if (token := self._tokens.read()) is not None:
            return token
        if scanner.take(r"\(="):
            raise scanner.error("lookahead assertions are not supported; remove '(= ...)'")
        if scanner.take(r"\("):
            with scanner.nested():
                group = self._choice()
            scanner.expect(r"\)", "')'")
            return group
        return self._rule(
            scanner.expect(EBNF_NAME, "a quoted text, a character class, a rule's name or '('")[0]
        )

    def _members(self, listing: str) -> CharSet:
        ranges = []
        for first, last in re.findall(rf"({_MEMBER})(?:-({_MEMBER}))?", listing, re.DOTALL):
            ranges.append((ord(self._scanner.unescaped(first)), ord(self._scanner.unescaped(last or first))))
            self._scanner.ordered(*ranges[-1])
        return CharSet.from_ranges(ranges)
