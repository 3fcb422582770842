"""Checks, the budget, looking ahead and loops all at once, with a random model that repeats itself."""

import json
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from benchmarks.judge import is_valid
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.outcome import Accept, End, Rewind
from tests.grammar_cache.guiding.conftest import WholeRow
from tests.grammar_cache.schema.random_schemas import random_schema


def write(loaded, budget, seed, delivered=()):
    """The tokens, and the lengths at which they were delivered. The model remembers only a token or two."""
    tokens, size = loaded.vocabulary.tokens, len(loaded.vocabulary.tokens)
    liking = np.array([6.0 * (not set(token) - set(b'{}[]",:ab12 \\')) for token in tokens], np.float32)
    guide = Guide(loaded, budget, ExpectedRepeats("", budget))
    guide.replay(written := list(delivered), None)
    deliveries = [len(written)]
    for _ in range(20 * budget):
        if guide.state.must_end:
            break
        noise = np.random.default_rng([seed, *written[-1 - seed % 2 :]]).normal(size=size)
        match WholeRow(guide, liking + 3 * noise).given_to(guide):
            case Accept(token_id):
                written.append(token_id)
            case Rewind(length):
                assert length >= deliveries[-1], "delivered tokens were taken back"
                del written[length:]
            case End():
                break
        deliveries.append(guide.state.certain)
    else:
        pytest.fail("The answer does not end.")
    return written, deliveries


@pytest.mark.parametrize("seed", range(25))
def test_every_answer_is_valid_and_resumes_validly(author, small_vocabulary, seed):
    random = Random(seed)
    while True:
        parts = {"x": random_schema(random, depth=2), "y": {"items": random_schema(random, depth=1)}}
        schema = {"type": "object", "properties": parts, "required": ["x", "y"]}
        with suppress(ConstraintError):
            order = random.choice(["any", "required", "schema"])
            writer = author(Schema(json.dumps(schema), key_order=order), small_vocabulary)
            break
    for spare in (4, 30, 150):
        budget = writer.min_budget + spare
        whole, deliveries = write(writer.loaded, budget, seed + spare)
        resumed, _ = write(writer.loaded, budget, seed + spare, whole[: random.choice(deliveries)])
        for token_ids in (whole, resumed):
            text = b"".join(small_vocabulary.tokens[token_id] for token_id in token_ids).decode()
            assert is_valid(text, schema) and len(token_ids) <= budget, (schema, text)
        assert resumed == whole
