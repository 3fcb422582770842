"""Random walks through a grammar, under tight budgets. These functions run in the pool's children."""

import json
import time
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from benchmarks.suite import Group
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.outcome import Outcome
from grammar_cache.guiding.prediction import Ranking
from grammar_cache.guiding.walk import Walk, at_random, walk
from grammar_cache.tokens.vocabulary import Vocabulary

SPARE_TOKENS = (0, 8, 64)


@dataclass
class Answers:
    walks: list[tuple[int, Walk]] = field(default_factory=list)
    """Each walk with its token budget."""
    seconds: list[float] = field(default_factory=list)
    """The time of each call of `Guide.advance`."""


class _TimedGuide(Guide):
    seconds: list[float]

    def advance(self, sampled: int, ranking: Ranking) -> Outcome:
        started = time.perf_counter()
        outcome = super().advance(sampled, ranking)
        self.seconds.append(time.perf_counter() - started)
        return outcome


@cache
def bias_against_closing(vocabulary: Vocabulary) -> np.ndarray:
    """A bias against every token that closes something, and for those that open another key or item."""
    closes = np.array([not token or not set(token).isdisjoint(b'"]}') for token in vocabulary.tokens])
    opens = np.array([not set(token).isdisjoint(b",[{") for token in vocabulary.tokens])
    return np.array(4 * opens - 100 * closes, dtype=np.float32)


def answers(group: Group, vocabulary: Vocabulary) -> Answers:
    compiled = compile_constraint(Schema(json.dumps(group.schema)), vocabulary)
    constraint, result = LoadedConstraint.unpack(compiled, vocabulary), Answers()
    for spare in SPARE_TOKENS:
        budget = compiled.verdict.min_budget + spare
        for bias in (0.0, bias_against_closing(vocabulary)):
            guide = _TimedGuide(constraint, budget)
            guide.seconds = result.seconds
            answer = walk(guide, vocabulary, at_random(vocabulary, seed=budget, bias=bias), budget)
            guide.state.validate(answer.text)
            result.walks.append((budget, answer))
    return result
