"""Compiles a constraint for one vocabulary. It may hang or crash, so it belongs in the pool's children."""

import pickle
from functools import lru_cache

import xgrammar

from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.outline import outline
from grammar_cache.grammar.parser import Parser
from grammar_cache.lowering import lower
from grammar_cache.vocabulary import Vocabulary

MAX_EAGER_OUTLINE = 60_000
"""In characters of EBNF. Past it, building every mask ahead takes longer than an answer is likely to."""
_SHARED_MASK_BYTES = 64 * 1024 * 1024


@lru_cache(maxsize=16)
def mask_compiler(vocabulary: Vocabulary, lazy: bool) -> xgrammar.GrammarCompiler:
    """One for each process, since it remembers the masks of common rules such as strings and numbers."""
    return xgrammar.GrammarCompiler(
        vocabulary.tokenizer_info,
        max_threads=1,
        cache_limit_bytes=_SHARED_MASK_BYTES,
        enable_dynamic_compilation=lazy,
    )


def compile_constraint(constraint: Constraint, vocabulary: Vocabulary) -> CompiledConstraint:
    try:
        lowered = lower(constraint, vocabulary.alphabet)
    except RecursionError:
        raise ConstraintError(
            "The constraint nests too deeply. Flatten it.", "constraint_too_complex"
        ) from None
    masks = outline(lowered.grammar)
    lazy = len(masks) > MAX_EAGER_OUTLINE
    if not lazy:
        masks = mask_compiler(vocabulary, lazy).compile_grammar(masks).serialize_json()
    return CompiledConstraint(Verdict(lowered.notes, None), masks, lazy, pickle.dumps(lowered))


def judge(compiled: CompiledConstraint, samples: list[str], vocabulary: Vocabulary) -> list[bool]:
    """Whether the grammar and its checks accept each sample."""
    parser = Parser(pickle.loads(compiled.grammar).grammar)
    return [parser.accepts(sample) for sample in samples]
