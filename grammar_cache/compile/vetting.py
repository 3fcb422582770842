"""Tries a constraint out before a model does, since some grammars compile at once and then crawl."""

import time

import numpy as np

from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk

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


def vet(constraint: LoadedConstraint) -> None:
    """Walks the constraint on random tokens, since some grammars compile at once and then match slowly."""
    is_json = constraint.whole_answer or constraint.callables
    if is_json and len(constraint.masks.ebnf) <= SMALL_SCHEMA_EBNF:
        return
    vocabulary = constraint.vocabulary
    reluctance_to_end = np.zeros(len(vocabulary.tokens), dtype=np.float32)
    reluctance_to_end[list(vocabulary.eos_ids)] = -100
    scores = at_random(vocabulary, seed=0, bias=reluctance_to_end)
    warm_up = SECONDS_TO_WARM_UP + SECONDS_PER_MEBIBYTE * constraint.size / 2**20
    started = time.process_time()

    def timed_scores(token_ids: list[int]) -> np.ndarray:
        if time.process_time() - started > warm_up + len(token_ids) * MAX_SECONDS_PER_TOKEN:
            limit = f"the limit of {MAX_SECONDS_PER_TOKEN * 1000:g} ms a token"
            remedy = _FOR_SCHEMAS if is_json else "Remove nested or overlapping repetitions"
            raise ConstraintError(
                f"Following the constraint passes {limit}. {remedy}.", "constraint_too_complex"
            )
        return scores(token_ids)

    walk(Guide(constraint), vocabulary, timed_scores, SCHEMA_WALK_TOKENS if is_json else WALK_TOKENS)
