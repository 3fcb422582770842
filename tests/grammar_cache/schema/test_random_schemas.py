"""Our verdicts on random schemas, beside those of an outside validator."""

import json
from contextlib import suppress
from random import Random

import pytest

from benchmarks.judge import is_valid
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from tests.grammar_cache.schema.harness import BYTES, DRAFT_4, DRAFT_7, DRAFT_2019, Lowered, as_text
from tests.grammar_cache.schema.random_schemas import random_schema, random_value


def has_one_key_order(value):
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return not (isinstance(value, dict) and len(value) > 1) and all(map(has_one_key_order, parts))


@pytest.mark.parametrize("seed", range(100))
def test_a_value_is_accepted_exactly_when_it_is_valid(seed):
    random = Random(seed)
    schema = random_schema(random)
    values = [random_value(random) for _ in range(40)]
    valid = [value for value in values if is_valid(as_text(value), schema)]
    try:
        lowered = Lowered(schema)
    except ConstraintError as error:
        assert (error.code, valid) == ("unsatisfiable_constraint", []), schema
        return
    assert not lowered.bad_witnesses(), schema
    is_narrowed = any(note.how == "narrowed" and "can fill" not in note.detail for note in lowered.notes)
    for value in values:
        if lowered.accepts(value):
            assert is_valid(as_text(value), schema) and lowered.last_check.passes(as_text(value)), (
                schema,
                value,
            )
        elif has_one_key_order(value) and not is_narrowed:
            assert not is_valid(as_text(value), schema), (schema, value)


@pytest.mark.parametrize("seed", range(1000, 1050))
def test_every_walk_through_the_masks_ends_in_a_valid_answer(seed):
    random = Random(seed)
    while True:
        schema = random_schema(random)
        with suppress(ConstraintError):
            constraint = Schema(json.dumps(schema), random.random() < 0.7, random.random() < 0.6)
            compiled = compile_constraint(constraint, BYTES)
            break
    assert not Lowered(schema, closed=True).bad_witnesses(), schema
    loaded = LoadedConstraint.unpack(compiled, BYTES)
    punctuation = [3.0 * (token in b'{}[]",ab') for token in BYTES.tokens]
    for spare in (0, 3, 12, 60):
        budget = compiled.verdict.min_budget + spare
        guide = Guide(loaded, budget)
        answer = walk(guide, BYTES, at_random(BYTES, seed + spare, punctuation), budget)
        assert is_valid(answer.text, schema) and len(answer.token_ids) <= budget, (schema, answer.text)
        guide.state.validate(answer.text)


def mutated(random, value):
    junk = [
        None,
        True,
        -1,
        1.5,
        1e308,
        10**30,
        "",
        "#",
        "#/a",
        "#/allOf/0",
        "#x",
        "x:y",
        "[",
        [],
        [[]],
        {},
        [{}],
    ]
    if not isinstance(value, dict | list) or not value or random.random() < 0.15:
        return random.choice(junk)
    step = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if isinstance(value, dict) and random.random() < 0.3:
        keywords = "$id id $ref $anchor $dynamicRef $dynamicAnchor $recursiveRef $defs definitions $schema"
        others = "dependencies items additionalItems nullable exclusiveMinimum multipleOf minimum minItems"
        value[random.choice(f"{keywords} {others}".split())] = random.choice([*junk, value[step]])
    else:
        value[step] = mutated(random, value[step])
    return value


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_schema_is_served_or_refused(seed):
    random = Random(seed)
    for _ in range(20):
        schema = random_schema(random, depth=2)
        for _ in range(random.randint(1, 3)):
            schema = mutated(random, schema)
        if isinstance(schema, dict) and random.random() < 0.4:
            schema = schema | {"$schema": random.choice([DRAFT_4, DRAFT_7, DRAFT_2019])}
        with suppress(ConstraintError):
            assert not Lowered(as_text(schema)).bad_witnesses(), schema
