"""A compiled constraint, unpacked for use. All answers under one constraint share it."""

import pickle
from collections.abc import Sequence
from dataclasses import replace

from grammar_cache.compile.lowering import Lowered
from grammar_cache.compile.masks import Masks
from grammar_cache.compiled import FORMAT_VERSION, CompiledConstraint
from grammar_cache.grammar.endings import Endings
from grammar_cache.grammar.nodes import Numeral
from grammar_cache.grammar.parser import Parser
from grammar_cache.grammar.position import Mark
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.quoting.binding import bind_quotes, quotes_of
from grammar_cache.tokens.minimal_tokenizer import token_counter
from grammar_cache.tokens.vocabulary import Vocabulary

# A rough figure, which includes the node's share of the validator and of the parser's caches.
_BYTES_PER_NODE = 2048
_BYTES_PER_STEP = 512


class LoadedConstraint:
    def __init__(self, lowered: Lowered, masks: Masks, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.whole_answer = lowered.whole_answer
        """The last check of the caller's schema, if an answer without calls is one JSON value."""
        self.callables = lowered.callables
        self.has_schemas = lowered.has_schemas
        self.is_one_value = lowered.is_one_value
        self.masks = masks
        self.awaits_text = bool(quotes_of(lowered.grammar))
        """Whether the grammar has quotes that `quoting` has yet to bind to a request's text."""
        self.has_numerals = any(isinstance(node, Numeral) for node in lowered.grammar.nodes.values())
        self._lowered = lowered
        self._parser = Parser(lowered.grammar)
        self.endings = Endings(self._parser, token_counter(vocabulary))

    @classmethod
    def unpack(cls, compiled: CompiledConstraint, vocabulary: Vocabulary) -> "LoadedConstraint":
        if compiled.version != FORMAT_VERSION:
            raise ValueError(f"Compiled constraints of version {compiled.version} cannot be read.")
        masks = Masks(compiled.masks, vocabulary)
        return cls(pickle.loads(compiled.grammar), masks, vocabulary)

    def quoting(self, texts: Sequence[str]) -> "LoadedConstraint":
        """A copy with its quotes bound to one request's texts.

        The masks are shared, since they treat a quote as any value of its type.
        """
        vocabulary = self.vocabulary
        grammar = bind_quotes(self._lowered.grammar, texts, vocabulary.alphabet, token_counter(vocabulary))
        return LoadedConstraint(replace(self._lowered, grammar=grammar), self.masks, self.vocabulary)

    @property
    def size(self) -> int:
        """Approximate bytes. The size grows over the first few answers, as the parser caches steps."""
        nodes, steps = len(self._lowered.grammar.nodes), self._parser.max_steps
        return self.masks.size + _BYTES_PER_NODE * nodes + _BYTES_PER_STEP * steps

    @property
    def is_json(self) -> bool:
        """Whether every answer is one JSON value."""
        return self.whole_answer is not None and self.callables is None

    def passes_schemas(self, text: str, marks: tuple[Mark, ...]) -> bool:
        if self.callables and marks:
            return self.callables.are_valid(text, marks)
        before_answer = self.callables.format.before_answer if self.callables else ""
        return self.whole_answer is None or self.whole_answer.passes(text.removeprefix(before_answer))

    def start(self, continues_prompt: bool = False) -> Cursor:
        """The first token may start with a space: after "Answer:", or always with SentencePiece."""
        grammar = self._parser.grammar
        skips = (
            not grammar.first[grammar.root].has(" ")
            if continues_prompt
            else self.vocabulary.adds_prefix_space
        )
        return Cursor(self._parser, self._parser.start(), skips_space=skips)
