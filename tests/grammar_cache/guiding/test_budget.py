"""The ending rule, with no model."""

import json
import re

import numpy as np
import pytest

from benchmarks.judge import is_valid
from grammar_cache.constraint import Choice, GrammarText, Literal, Regex
from grammar_cache.guiding.budget import ALLOWANCE


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


ESSAY = record(essay={"type": "string"}, grade={"type": "integer"})
TREE = record(name={"type": "string", "minLength": 2}, kids={"type": "array", "items": {"$ref": "#"}})

SCHEMAS = [
    ESSAY,
    TREE,
    {"type": "object"},
    {"type": "number", "exclusiveMinimum": 0.25, "maximum": 1e30},
    {"type": "string", "pattern": "^[ж-я]{2,}🌊$", "minLength": 6, "maxLength": 9},
    record(when={"format": "date-time", "type": "string"}, who={"format": "email", "type": "string"}),
    {"type": "array", "items": {"type": "integer", "multipleOf": 12}, "uniqueItems": True, "minItems": 3},
    {"type": "array", "items": {"enum": ["a", "ab", "b"]}, "uniqueItems": True},
    {"type": "array", "contains": {"const": "x"}, "minContains": 2, "maxItems": 4},
    {"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^[a-c]$"}},
    {"type": "object", "properties": {"a": {"type": "string"}, "": False}, "additionalProperties": True},
    {"oneOf": [record(a={"multipleOf": 2}), record(a={"multipleOf": 3})]},
]


def is_balanced(text):
    while (shorter := re.sub(r"\(x\)|x\+x", "x", text)) != text:
        text = shorter
    return text == "x"


TEXTS = [
    (Regex(r"(é|ü+)\d{3}-[a-z]+!"), re.compile(r"(é|ü+)[0-9]{3}-[a-z]+!").fullmatch),
    (Choice((Literal("日本語"), Literal("日曜"), Literal("nope"))), {"日本語", "日曜", "nope"}.__contains__),
    (GrammarText('root ::= root "+" term | term\nterm ::= "x" | "(" root ")"'), is_balanced),
    (GrammarText('root ::= [a-z] root | "."'), re.compile(r"[a-z]*\.").fullmatch),
]


@pytest.mark.parametrize(
    ("constraint", "judge"),
    [*((schema, lambda text, schema=schema: is_valid(text, schema)) for schema in SCHEMAS), *TEXTS],
)
def test_every_answer_ends_validly_within_its_budget(author, small_vocabulary, constraint, judge):
    writer = author(constraint, small_vocabulary)
    tokens = small_vocabulary.tokens
    going_on = np.array([-20.0 * (not token or token[-1] in b'"]}).!') for token in tokens])
    escaping = np.array([6.0 * (token in (b"\\", b"u", b"d", b"\xf0\x9f")) for token in tokens])
    structured = np.array([4.0 * (token[-1:] in b'",:[]{}') for token in tokens])
    for spare in (0, 1, 2, 3, 5, 8, 13, 40):
        for seed, bias in enumerate((0.0, going_on, escaping, structured)):
            budget = writer.min_budget + spare
            answer = writer.at_random(10 * spare + seed, budget, bias)
            text = b"".join(tokens[token_id] for token_id in answer.token_ids).decode()
            assert answer.ended
            assert len(answer.token_ids) <= budget
            assert judge(text), text


@pytest.mark.parametrize(
    ("constraint", "at_most"),
    [
        (ESSAY, 9),
        (Choice((Literal("n/a"), Literal("positive"))), 1),
        ({"minLength": 120, "type": "string"}, 10),
    ],
)
def test_the_least_budget_counts_tokens(author, constraint, at_most):
    assert author(constraint).min_budget <= at_most


def test_a_vast_least_answer_is_counted_without_being_written(author):
    assert author({"type": "array", "minItems": 10**12}).min_budget > 10**12


def test_a_long_first_field_leaves_the_model_room_for_the_later_ones(author):
    writer = author(record(essay={"type": "string"}, grade={"type": "integer"}, by={"type": "string"}))
    answer = writer.wanting(json.dumps({"essay": "on and on " * 50, "grade": 87, "by": "Ann Lee"}), budget=48)
    value = json.loads(answer.text)
    assert value["essay"].startswith("on and on on and on")
    assert (value["grade"], value["by"]) == (87, "Ann Lee")
    assert writer.guide.state.intervention == "closed_early"


@pytest.mark.parametrize("indent", [None, 2])
def test_it_is_closed_early_exactly_when_the_answer_changed(author, indent):
    writer, wanted = author(ESSAY), json.dumps({"essay": "a reef knot binds", "grade": 10}, indent=indent)
    length = len(writer.wanting(wanted).token_ids)
    for budget in range(writer.min_budget, length + ALLOWANCE + 2):
        answer = writer.wanting(wanted, budget)
        assert is_valid(answer.text, ESSAY)
        is_whole = json.loads(answer.text) == json.loads(wanted)
        assert (writer.guide.state.intervention == "closed_early") != is_whole
        assert is_whole or budget < length


def test_a_tight_budget_is_spent_on_values_and_not_on_layout(author):
    value = {"essay": "a reef knot binds", "grade": 10}
    writer, wanted = author(ESSAY), json.dumps(value, indent=2)
    assert writer.wanting(wanted, 60).text == wanted
    tight = writer.wanting(wanted, len(writer.wanting(wanted).token_ids) + 1).text
    assert "\n" not in tight and json.loads(tight) == value


def test_an_answer_that_fills_its_budget_is_closed_early_only_if_it_would_have_gone_on(author):
    writer = author({"type": "integer"})
    assert (writer.wanting("42", 2).text, writer.guide.state.intervention) == ("42", None)
    assert (writer.wanting("421", 2).text, writer.guide.state.intervention) == ("42", "closed_early")


def test_forced_text_that_is_only_spelled_shorter_is_not_closed_early(author, vocabulary):
    writer = author(Literal("harbour master"))
    letter_by_letter = np.array([-10.0 * len(token) for token in vocabulary.tokens])
    assert writer.at_random(0, writer.min_budget, letter_by_letter).text == "harbour master"
    assert writer.guide.state.intervention is None
