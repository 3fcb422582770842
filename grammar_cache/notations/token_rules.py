"""GBNF's token syntax, such as `<[id]>`. Our grammar is made of characters, so a token is its spelling."""

import re
from typing import NamedTuple

from grammar_cache.grammar.builder import EMPTY, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.free_text import text_without
from grammar_cache.notations.scanner import Scanner
from grammar_cache.regular.dfa import TooComplexError
from grammar_cache.tokens.vocabulary import Vocabulary


class _Negation(NamedTuple):
    written: str
    spelling: str
    at: int


class TokenRules:
    def __init__(self, builder: GrammarBuilder, scanner: Scanner, vocabulary: Vocabulary) -> None:
        self._b = builder
        self._scanner = scanner
        self._vocabulary = vocabulary
        self._uncounted: dict[NodeId, _Negation] = {}

    def read(self) -> NodeId | None:
        """Reads `<[id]>`, `<name>` or the negation of one, if that comes next."""
        if not (found := self._scanner.take(r"(!?)(<[^>\n]{1,200}>)")):
            return None
        token_id = self._id_of(found[2])
        spelling = self._spelling(token_id, found[2])
        if not found[1]:
            return EMPTY if token_id in self._vocabulary.eos_ids else self._b.text(spelling)
        # A negation's meaning depends on the count after it, which may stand outside parentheses.
        self._uncounted[node := self._b.declare()] = _Negation(found[0], spelling, found.start())
        return node

    def repeat(self, item: NodeId, least: int, most: int | None) -> NodeId:
        """As `GrammarBuilder.repeat`, except that a repeated negation is one text without the token."""
        negation = self._uncounted.pop(item, None)
        return self._run_of(negation, least, most) if negation else self._b.repeat(item, least, most)

    def finish(self) -> None:
        for node, negation in self._uncounted.items():
            self._b.define(node, self._run_of(negation, 1, 1))

    def _run_of(self, negation: _Negation, least: int, most: int | None) -> NodeId:
        written, spelling, at = negation
        starts: frozenset[str] = frozenset()
        if least > 1 or most is not None:
            # The run may itself be repeated, and two runs must not spell the token across their join.
            starts = frozenset(spelling[:cut] for cut in range(1, len(spelling)))
            detail = (
                f"It counts characters, not tokens, and its text cannot end with a start of {spelling!r}."
            )
            self._scanner.narrow(written, detail, at)
        try:
            return self._b.automaton(text_without((spelling,), starts), least, most, exact_masks=True)
        except TooComplexError as error:
            raise self._scanner.error(f"{written} cannot be counted so, since {error}", at) from None

    def _id_of(self, written: str) -> int:
        vocabulary, size = self._vocabulary, len(self._vocabulary.tokens)
        if number := re.fullmatch(r"<\[([0-9]+)\]>", written):
            if int(number[1]) >= size:
                raise self._scanner.error(f"{written} is outside this model's vocabulary of {size:,} tokens")
            return int(number[1])
        for token_id, name in vocabulary.control_tokens.items():
            if name == written:
                return token_id
        try:
            return vocabulary.tokens.index(written.encode())
        except ValueError:
            raise self._scanner.error(f"{written} is not one token of this model; quote it as text") from None

    def _spelling(self, token_id: int, written: str) -> str:
        encoded = self._vocabulary.spelling(token_id)
        spelling = encoded.decode(errors="ignore")
        if not spelling or spelling.encode() != encoded:
            raise self._scanner.error(f"the token {written} is padding, or only a part of a character")
        return spelling
