"""Faults planted in our reading of a schema are caught in the finished answer, and good answers pass."""

import json
from dataclasses import replace

import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import (
    CallFormat,
    Choice,
    Concatenation,
    FreeText,
    GrammarText,
    Literal,
    Schema,
    Tool,
    ToolCalls,
)
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.state import AnswerState, Prefix
from grammar_cache.schema import keywords as schema_keywords
from grammar_cache.schema import legacy_keywords, reader, schema_grammar
from grammar_cache.schema.document import ALWAYS
from grammar_cache.schema.last_check import OriginalSchemaCheck
from tests.grammar_cache.schema.harness import BYTES, DRAFT_4, DRAFT_7, DRAFT_2019, DRAFT_2020, Lowered

CALLS = CallFormat(("<call>",), "", "</call>")
PLACES = {
    "answer": (Schema, "{}"),
    "call": (lambda text: ToolCalls((Tool("f", Schema(text)),), CALLS, False, None), "<call>f{}</call>"),
    "tag": (
        lambda text: Concatenation((FreeText(("<a>",)), Literal("<a>"), Schema(text), Literal("</a>"))),
        "So <a>{}</a>",
    ),
    "lark": (lambda text: GrammarText(f'start: "is" value\nvalue: %json {text}\n%ignore " "'), "is {}"),
}


def state_after(constraint, text):
    state = AnswerState(LoadedConstraint.unpack(compile_constraint(constraint, BYTES), BYTES))
    for byte in text.encode():
        state.append(Prefix(state.cursor.after(bytes([byte])), byte))
    assert state.cursor.complete
    return state


def forget_exclusive_flags(patches):
    patches.setattr(
        legacy_keywords, "_exclusive_flags", lambda keywords: keywords.pop("exclusiveMinimum", None)
    )


def forget_a_keyword_of_the_draft(patches):
    draft = schema_keywords._DECLARED[uri := DRAFT_4.removesuffix("#")]
    patches.setitem(
        schema_keywords._DECLARED, uri, replace(draft, assertions=draft.assertions - {"exclusiveMinimum"})
    )


def lose_references(patches):
    patches.setattr(reader._Reader, "_resolve", lambda *_: ALWAYS)


def lower_numbers_without_bounds(patches):
    of = schema_grammar.Numerals.of
    patches.setattr(schema_grammar.Numerals, "of", lambda numerals, shape: of(numerals, type(shape)()))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "plant",
    [forget_exclusive_flags, forget_a_keyword_of_the_draft, lose_references, lower_numbers_without_bounds],
)
def test_a_planted_fault_is_caught(monkeypatch, place, plant):
    schema = {
        "$schema": DRAFT_4,
        "type": "object",
        "properties": {"n": {"$ref": "#/definitions/n"}},
        "definitions": {"n": {"type": "integer", "minimum": 3, "exclusiveMinimum": True}},
    }
    plant(monkeypatch)
    constraint_of, frame = PLACES[place]
    constraint = constraint_of(json.dumps(schema))
    good, bad = frame.format('{"n":4}'), frame.format('{"n":3}')
    state_after(constraint, good).validate(good)
    state = state_after(constraint, bad)
    with pytest.raises(InvalidAnswerError):
        state.validate(bad)


def test_every_value_in_an_answer_is_checked(monkeypatch):
    lower_numbers_without_bounds(monkeypatch)
    state = state_after(GrammarText('start: (%json {"type": "integer", "maximum": 5} ";")+'), "1;9;2;")
    state.validate("1;")  # as a stop string may cut it
    with pytest.raises(InvalidAnswerError):
        state.validate("1;9;2;")


def test_a_value_is_not_held_to_the_schema_of_another_reading():
    small, large = Schema('{"type": "integer", "maximum": 5}'), Schema('{"type": "integer", "minimum": 50}')
    either = Choice((Concatenation((small, Literal("9!"))), Concatenation((large, Literal("?")))))
    for text in ("59!", "59?", "599?"):
        state_after(either, text).validate(text)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "INT", "min_length": 1, "minimum": "2", "title": 5}, 2, 1),
        ({"properties": {"a": {"type": "str", "required": True}, "b": "int"}}, {"a": ""}, {"b": 1}),
        ({"any_of": [{"type": "bool"}], "items": "string"}, True, 1),
        ({"enum": [1], "nullable": True}, None, 2),
        ({"$schema": DRAFT_7, "$ref": "#/a", "const": 2, "nullable": True, "a": {"const": 1}}, 1, 2),
        ({"$ref": "#/x/y", "x": {"y": {"type": "float", "nullable": True}}}, None, ""),
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"pattern": r"^\d$"}, "1", "\u0661"),
        ({"$schema": DRAFT_7, "patternProperties": {r"^\d$": False}}, {"\u0661": 1}, {"1": 1}),
        ({"$schema": DRAFT_4, "not": {"format": "duration"}}, "x", "P1D"),
        ({"$schema": DRAFT_4, "exclusiveMinimum": 3}, 4, 3),
        ({"$schema": DRAFT_7, "minimum": 3, "exclusiveMinimum": True}, 4, 3),
        ({"$schema": DRAFT_7, "contentMediaType": "application/json", "type": "string"}, "{", 1),
        ({"$schema": DRAFT_2020, "dependencies": {"a": ["b"]}, "type": "object"}, {"a": 1}, 1),
        ({"$schema": "https://json-schema.org/draft-07/schema", "prefixItems": [False]}, [], [1]),
        ({"items": [{}], "unevaluatedItems": False}, [1], [1, 2]),
        (
            {"dependencies": {"a": {"properties": {"a": {}}}}, "unevaluatedProperties": False},
            {"a": 1},
            {"b": 1},
        ),
        ({"$ref": "#a", "definitions": {"b": {"$id": "#a", "const": 1}}}, 1, 2),
    ],
)
def test_the_callers_document_gets_the_documented_readings(schema, valid, invalid):
    lowered = Lowered(schema)
    assert isinstance(lowered.last_check, OriginalSchemaCheck)
    assert lowered.accepts(valid) and lowered.last_check.passes(json.dumps(valid))
    assert not lowered.accepts(invalid) and not lowered.last_check.passes(json.dumps(invalid))


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$schema": DRAFT_4, "const": 2}]},
        {"items": {"$recursiveRef": "#"}},
        {"$schema": DRAFT_2019, "items": {"$recursiveRef": "#/a"}, "a": {}},
        {"items": {"$ref": "#"}, "$defs": {"a": {"$id": ""}}},
        {"patternProperties": {"^(?!a)": {}}},
        {"properties": {"a": {"nullable": True, "anyOf": [{}]}}, "$ref": "#/properties/a/anyOf/0"},
        {"properties": {"a": {"nullable": True, "allOf": [{}]}}, "$ref": "#/properties/a/allOf/0"},
        {"$defs": {"unused": {"$ref": "urn:elsewhere"}}},
    ],
)
def test_a_document_that_cannot_be_handed_over_is_checked_as_normalised(schema):
    last_check = Lowered(schema | {"maximum": 1}).last_check
    assert not isinstance(last_check, OriginalSchemaCheck)
    assert last_check.passes("1") and not last_check.passes("2")
