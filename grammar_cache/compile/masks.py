"""Has xgrammar turn a mask grammar into token masks."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import xgrammar

from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.mask_grammar import PLAIN_START, SPACED_START, mask_grammar
from grammar_cache.tokens.vocabulary import Vocabulary

# Past either limit, the EBNF itself is sent, and a replica builds the few masks that its answers need.
MAX_EAGER_EBNF = 20_000
"""In characters of EBNF."""
MAX_EAGER_BYTES = 256 * 1024
"""Of masks, which take longer to serialise and read back than to build."""

_SHARED_MASK_BYTES = 64 * 1024 * 1024
# xgrammar counts a small mask at a twentieth of its true size, so that limit alone lets memory creep.
_GRAMMARS_BETWEEN_RENEWALS = 1000
_grammar_numbers = count(1)


@dataclass(eq=False)
class Masks:
    text: str
    """xgrammar's serialised compiled grammar or, if `lazy`, EBNF whose masks are built on first use."""
    lazy: bool
    size: int
    """The bytes that they take when they are ready."""
    vocabulary: Vocabulary

    @cached_property
    def ready(self) -> xgrammar.CompiledGrammar:
        return load_masks(self.text, self.lazy, self.vocabulary)


def compile_masks(grammar: Grammar, vocabulary: Vocabulary) -> Masks:
    ebnf = mask_grammar(grammar)
    lazy = len(ebnf) > MAX_EAGER_EBNF
    ready = _compiler(vocabulary, lazy).compile_grammar(ebnf)
    lazy = lazy or ready.memory_size_bytes > MAX_EAGER_BYTES
    masks = Masks(ebnf if lazy else ready.serialize_json(), lazy, ready.memory_size_bytes, vocabulary)
    masks.ready = ready
    return masks


def load_masks(text: str, lazy: bool, vocabulary: Vocabulary) -> xgrammar.CompiledGrammar:
    if lazy:
        return _compiler(vocabulary, lazy).compile_grammar(text)
    return xgrammar.CompiledGrammar.deserialize_json(text, vocabulary.tokenizer_info)


def new_matcher(masks: xgrammar.CompiledGrammar, skips_space: bool = False) -> xgrammar.GrammarMatcher:
    matcher = xgrammar.GrammarMatcher(masks)
    matcher.accept_string(SPACED_START if skips_space else PLAIN_START)
    return matcher


def _compiler(vocabulary: Vocabulary, lazy: bool) -> xgrammar.GrammarCompiler:
    if next(_grammar_numbers) % _GRAMMARS_BETWEEN_RENEWALS == 0:
        _shared_compiler.cache_clear()
    return _shared_compiler(vocabulary, lazy)


@lru_cache(maxsize=32)
def _shared_compiler(vocabulary: Vocabulary, lazy: bool) -> xgrammar.GrammarCompiler:
    """One for each process, since it remembers the masks of common rules such as strings and whitespace."""
    return xgrammar.GrammarCompiler(
        vocabulary.tokenizer_info,
        max_threads=1,
        cache_limit_bytes=_SHARED_MASK_BYTES,
        enable_dynamic_compilation=lazy,
    )
