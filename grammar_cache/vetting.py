"""Tries a constraint out before a model does, since some grammars compile at once and then crawl."""

import time

from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk

WALK_TOKENS = 24
MAX_SECONDS_A_TOKEN = 0.05
"""Of CPU time, on average. A usual token takes a thousandth of that."""


def vet(constraint: LoadedConstraint) -> None:
    vocabulary = constraint.vocabulary
    started = time.process_time()
    walk(Guide(constraint), vocabulary, at_random(vocabulary, seed=0), WALK_TOKENS)
    if time.process_time() - started > WALK_TOKENS * MAX_SECONDS_A_TOKEN:
        raise ConstraintError(
            f"Following the constraint passes the limit of {MAX_SECONDS_A_TOKEN * 1000:g} ms a token. "
            "Remove nested or overlapping repetitions.",
            "constraint_too_complex",
        )
