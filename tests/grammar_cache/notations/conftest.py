import numpy as np
import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.compile.lowering import lower
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.parser import Parser
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk


@pytest.fixture
def parser_of(vocabulary):
    return lambda constraint: Parser(lower(constraint, vocabulary).grammar)


@pytest.fixture
def misjudged(parser_of):
    """The samples that the constraint judges otherwise than they are listed."""

    def judge(constraint, accepted, rejected):
        accepts = parser_of(constraint).accepts
        return [text for text in accepted if not accepts(text)] + list(filter(accepts, rejected))

    return judge


@pytest.fixture
def refusal(vocabulary):
    def message(constraint):
        with pytest.raises(ConstraintError) as caught:
            compile_constraint(constraint, vocabulary)
        return caught.value.message

    return message


@pytest.fixture
def answers(vocabulary):
    """Random answers under budgets from the least up, by a sampler that likes tokens made of `liked`."""

    def write(constraint, liked="", count=8):
        compiled = compile_constraint(constraint, vocabulary)
        loaded = LoadedConstraint.unpack(compiled, vocabulary)
        bias = 12.0 * np.array([bool(t) and not t.strip(liked.encode()) for t in vocabulary.tokens])
        texts = []
        for seed in range(count):
            budget = compiled.verdict.min_budget + 5 * seed
            written = walk(Guide(loaded, budget), vocabulary, at_random(vocabulary, seed, bias), budget)
            assert written.ended
            assert len(written.token_ids) <= budget
            texts.append(written.text)
        return texts

    return write
