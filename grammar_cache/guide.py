"""Steers one answer through its constraint, token by token."""

import codecs
import pickle

import torch
import xgrammar

from grammar_cache.compiled import CompiledConstraint
from grammar_cache.compiler import mask_compiler
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.grammar.parser import Parser
from grammar_cache.lowering import Lowered
from grammar_cache.vocabulary import Vocabulary


class LoadedConstraint:
    def __init__(self, compiled: CompiledConstraint, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.lowered: Lowered = pickle.loads(compiled.grammar)
        self.parser = Parser(self.lowered.grammar)
        if compiled.lazy:
            self.masks = mask_compiler(vocabulary, lazy=True).compile_grammar(compiled.masks)
        else:
            self.masks = xgrammar.CompiledGrammar.deserialize_json(compiled.masks, vocabulary.tokenizer_info)
        self.size = self.masks.memory_size_bytes + 8 * len(compiled.grammar)

    def new_guide(self) -> "Guide":
        return Guide(self)


class Guide:
    def __init__(self, constraint: LoadedConstraint) -> None:
        self._constraint = constraint
        self._matcher = xgrammar.GrammarMatcher(constraint.masks)
        self._position = constraint.parser.start()
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text = ""

    @property
    def is_complete(self) -> bool:
        return self._position.complete

    @property
    def must_end(self) -> bool:
        return self.is_complete and not self._constraint.parser.next_characters(self._position)

    def fill_mask(self, bitmask: torch.Tensor, row: int) -> None:
        self._matcher.fill_next_token_bitmask(bitmask, row)

    def accept(self, token_id: int) -> None:
        piece = self._decoder.decode(self._constraint.vocabulary.tokens[token_id])
        self._text += piece
        self._position = self._constraint.parser.read(self._position, piece)
        if not (self._position.alive and self._matcher.accept_token(token_id)):
            raise InvalidAnswerError("The answer has left its grammar.")

    def confirm(self) -> None:
        schema = self._constraint.lowered.whole_answer
        if not self.is_complete or (schema and not schema.passes(self._text)):
            raise InvalidAnswerError("The answer does not meet its constraint.")
