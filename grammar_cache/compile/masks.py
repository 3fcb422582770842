"""Compiles a mask grammar with xgrammar, whose matchers then fill token bitmasks."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import xgrammar

from grammar_cache.grammar.mask_grammar import PLAIN_START, SPACED_START
from grammar_cache.tokens.vocabulary import Vocabulary

_MASK_BYTES_PER_CHARACTER = 32
"""Rough bytes for each character of EBNF, once an ordinary grammar's masks are built."""
_SHARED_MASK_BYTES = 64 * 1024 * 1024
# xgrammar counts a small mask at a twentieth of its true size, so its cache limit alone lets memory creep.
_GRAMMARS_BETWEEN_RENEWALS = 1000
_grammar_numbers = count(1)


@dataclass(eq=False)
class Masks:
    """Builds each mask on first use, which costs a tenth of building them all and sending them."""

    ebnf: str
    vocabulary: Vocabulary

    @property
    def size(self) -> int:
        return _MASK_BYTES_PER_CHARACTER * len(self.ebnf)

    @cached_property
    def ready(self) -> xgrammar.CompiledGrammar:
        return load_masks(self.ebnf, self.vocabulary)


def load_masks(ebnf: str, vocabulary: Vocabulary) -> xgrammar.CompiledGrammar:
    if next(_grammar_numbers) % _GRAMMARS_BETWEEN_RENEWALS == 0:
        _shared_compiler.cache_clear()
    return _shared_compiler(vocabulary).compile_grammar(ebnf)


def new_matcher(masks: xgrammar.CompiledGrammar, skips_space: bool = False) -> xgrammar.GrammarMatcher:
    matcher = xgrammar.GrammarMatcher(masks)
    matcher.accept_string(SPACED_START if skips_space else PLAIN_START)
    return matcher


@lru_cache(maxsize=32)
def tokenizer_info(vocabulary: Vocabulary) -> xgrammar.TokenizerInfo:
    # xgrammar never offers an empty token, which keeps control tokens out of constrained answers.
    return xgrammar.TokenizerInfo(list(vocabulary.tokens), stop_token_ids=list(vocabulary.eos_ids))


@lru_cache(maxsize=32)
def _shared_compiler(vocabulary: Vocabulary) -> xgrammar.GrammarCompiler:
    """One compiler for each process, since it caches the masks of common rules such as strings."""
    return xgrammar.GrammarCompiler(
        tokenizer_info(vocabulary),
        max_threads=1,
        cache_limit_bytes=_SHARED_MASK_BYTES,
        enable_dynamic_compilation=True,
    )
