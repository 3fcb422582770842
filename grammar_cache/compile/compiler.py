"""Compiles a constraint for one vocabulary. This may hang or crash, so it runs in the pool's children."""

import pickle
import time

import numpy as np

from grammar_cache.compile.lowering import lower
from grammar_cache.compile.masks import Masks
from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint, Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.mask_grammar import mask_grammar
from grammar_cache.grammar.parser import Parser
from grammar_cache.guiding.budget import min_budget_of
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from grammar_cache.notations.tool_calls import respelled
from grammar_cache.tokens.vocabulary import Vocabulary

SCHEMA_WALK_TOKENS = 24
SMALL_SCHEMA_EBNF = 20_000
"""A schema with less EBNF is not tried. xgrammar compiles it only in a replica's worker, which has limits."""
WALK_TOKENS = 256
"""For constraints that are not JSON. They may be ambiguous, so that each token costs more than the last."""

# In CPU time. A usual token takes a hundredth of this.
MAX_SECONDS_PER_TOKEN = 0.005
SECONDS_TO_WARM_UP = 1.1
# A large grammar's masks are built when they are first needed, which is no sign of ambiguity.
SECONDS_PER_MEBIBYTE = 0.25

_FOR_SCHEMAS = "Use fewer branches that start alike, or give each a required key with a 'const' of its own"


def compile_constraint(constraint: Constraint, vocabulary: Vocabulary) -> CompiledConstraint:
    try:
        lowered = lower(constraint, vocabulary)
    except RecursionError:
        raise ConstraintError(
            "The constraint nests too deeply. Flatten it.", "constraint_too_complex"
        ) from None
    masks = Masks(mask_grammar(lowered.grammar), vocabulary)
    loaded = LoadedConstraint(lowered, masks, vocabulary)
    _vet(loaded)
    verdict = Verdict(lowered.notes, min_budget_of(loaded))
    return CompiledConstraint(verdict, masks.ebnf, pickle.dumps(lowered))


def _vet(constraint: LoadedConstraint) -> None:
    """Walks the constraint on random tokens, since some grammars compile at once and then match slowly."""
    is_json = constraint.whole_answer or constraint.callables
    if is_json and len(constraint.masks.ebnf) <= SMALL_SCHEMA_EBNF:
        return
    vocabulary = constraint.vocabulary
    reluctance_to_end = np.zeros(len(vocabulary.tokens), dtype=np.float32)
    reluctance_to_end[list(vocabulary.eos_ids)] = -100
    scores = at_random(vocabulary, seed=0, bias=reluctance_to_end)
    grace = SECONDS_TO_WARM_UP + SECONDS_PER_MEBIBYTE * constraint.size / 2**20
    started = time.process_time()

    def timed_scores(token_ids: list[int]) -> np.ndarray:
        if time.process_time() - started > grace + len(token_ids) * MAX_SECONDS_PER_TOKEN:
            limit = f"the limit of {MAX_SECONDS_PER_TOKEN * 1000:g} ms a token"
            remedy = _FOR_SCHEMAS if is_json else "Remove nested or overlapping repetitions"
            raise ConstraintError(
                f"Following the constraint passes {limit}. {remedy}.", "constraint_too_complex"
            )
        return scores(token_ids)

    walk(Guide(constraint), vocabulary, timed_scores, SCHEMA_WALK_TOKENS if is_json else WALK_TOKENS)


def warm_up(vocabulary: Vocabulary) -> None:
    """Builds the vocabulary's tables and the masks that most schemas share."""
    compiled = compile_constraint(Schema('{"additionalProperties": true}'), vocabulary)
    walk(Guide(LoadedConstraint.unpack(compiled, vocabulary)), vocabulary, at_random(vocabulary, seed=0), 6)


def judge(compiled: CompiledConstraint, samples: list[str], vocabulary: Vocabulary) -> list[bool]:
    """Whether the grammar and its checks accept each sample of `/v1/constraints/check`."""
    lowered = pickle.loads(compiled.grammar)
    parser, stand_ins = Parser(lowered.grammar), vocabulary.stand_ins if lowered.callables else {}
    return [parser.accepts(respelled(sample, stand_ins)) for sample in samples]


def validate(compiled: CompiledConstraint, text: str, _vocabulary: Vocabulary) -> bool:
    """Whether `text` is valid under the JSON Schema, whatever its whitespace and key order."""
    return bool(pickle.loads(compiled.grammar).whole_answer.passes(text))
