"""A parser keeps steps for later answers. No answer may be able to tell that others came before it."""

import json
from contextlib import suppress
from random import Random

import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from tests.grammar_cache.schema.harness import BYTES
from tests.grammar_cache.schema.random_schemas import random_schema

PUNCTUATION = [3.0 * (token in b'{}[]",ab.12') for token in BYTES.tokens]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TIED_ENDINGS = {"anyOf": [record(v={"type": "number"}, **{key: {"const": 1}}) for key in "ab"]}
REPEATED_SCOPES = {"type": "array", "minItems": 3, "items": {"uniqueItems": True, "items": {"enum": [1, 2]}}}


def seen_along(constraint, seed, budget):
    guide = Guide(constraint, budget)
    walk(guide, BYTES, at_random(BYTES, seed, PUNCTUATION), budget)
    cursors = [prefix.cursor for prefix in guide.state.prefixes]
    return [
        (
            each.position.text,
            each.complete,
            each.position.depth,
            each.forced_text(),
            each.ending(constraint.endings),
        )
        for each in cursors
    ]


@pytest.mark.parametrize("schema", [TIED_ENDINGS, REPEATED_SCOPES, *range(20)])
def test_a_used_parser_gives_what_one_that_shares_nothing_does(schema, monkeypatch):
    random, compiled = Random(str(schema)), None
    while not compiled:
        with suppress(ConstraintError):
            text = json.dumps(random_schema(random) if isinstance(schema, int) else schema)
            compiled = compile_constraint(Schema(text), BYTES)
    used, budget = LoadedConstraint.unpack(compiled, BYTES), compiled.verdict.min_budget + 12
    shared = [seen_along(used, seed, budget) for seed in range(8)]
    monkeypatch.setattr("grammar_cache.grammar.parser._MAX_SHARED_THREADS", 0)
    assert shared == [seen_along(LoadedConstraint.unpack(compiled, BYTES), seed, budget) for seed in range(8)]


def test_a_second_answer_looks_its_steps_up():
    compiled = compile_constraint(
        Schema(json.dumps(record(name={"type": "string"}, age={"type": "integer"}))), BYTES
    )
    constraint = LoadedConstraint.unpack(compiled, BYTES)
    first, second = (
        constraint.start().after(b'{"name": "%s", "age": ' % name) for name in (b"Oban", b"Vigo bay")
    )
    assert first.position.threads is second.position.threads
