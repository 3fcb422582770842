"""Each keyword is held by the grammar, noted or refused."""

import pytest

from tests.grammar_cache.schema.harness import DRAFT_4, DRAFT_7, DRAFT_2020, Lowered, refusal

INTEGER = {"type": "integer"}


def tagged(tag):
    return {"type": "object", "properties": {"tag": {"const": tag}}, "required": ["tag"]}


def requiring(schema):
    return {"type": "object", "properties": {"a": INTEGER, "b": schema}, "required": ["a", "b"]}


@pytest.mark.parametrize(
    ("schema", "fates"),
    [
        ({"title": "t", "description": "d", "default": 1, "examples": [], "$comment": ""}, {}),
        ({"minLength": 350, "maxLength": 9000, "pattern": "^a"}, {}),
        ({"oneOf": [tagged("x"), tagged("y")]}, {}),
        ({"oneOf": [INTEGER, {"type": "string"}], "not": {"const": 1}}, {}),
        ({"if": tagged("x"), "then": {"required": ["size"]}}, {}),
        ({"items": {"multipleOf": 12}}, {("/items/multipleOf", "checked")}),
        ({"multipleOf": 0.1}, {("/multipleOf", "interpreted")}),
        ({"multipleOf": 0.05}, {("/multipleOf", "checked"), ("/multipleOf", "interpreted")}),
        ({"multipleOf": 0.25}, {("/multipleOf", "checked")}),
        ({"properties": {"a/b": {"uniqueItems": True}}}, {("/properties/a~1b/uniqueItems", "checked")}),
        ({"contains": INTEGER}, {("/contains", "checked")}),
        ({"not": {"const": [1]}}, {("/not", "checked")}),
        ({"pattern": r"(a)\1"}, {("/pattern", "checked")}),
        ({"format": "email"}, {("/format", "narrowed")}),
        ({"x-unit": "m", "format": "int32"}, {("/x-unit", "annotation"), ("/format", "annotation")}),
        ({"then": False}, {("/then", "annotation")}),
        ({"$schema": DRAFT_4, "exclusiveMinimum": True}, {("/exclusiveMinimum", "annotation")}),
        ({"$schema": DRAFT_7, "prefixItems": [False]}, {("/prefixItems", "annotation")}),
    ],
)
def test_notes(schema, fates):
    assert Lowered(schema).fates == set(fates)


@pytest.mark.parametrize(
    ("schema", "meant"),
    [({"maxlength": 1}, "maxLength"), ({"minitem": 1}, "minItems"), ({"format": "datetime"}, "date-time")],
)
def test_a_near_miss_in_a_legacy_schema_gets_a_hint(schema, meant):
    (note,) = Lowered({"$schema": DRAFT_7, **schema}).notes
    assert f"Did you mean '{meant}'?" in note.detail


@pytest.mark.parametrize(
    ("schema", "pointer", "remedy"),
    [
        ({"properties": {"a": {"type": "text"}}}, "/properties/a/type", "one of object"),
        ({"items": {"minLength": -1}}, "/items/minLength", "0 or more"),
        ({"items": {"required": True}}, "/items/required", "list of property names"),
        ({"anyOf": []}, "/anyOf", "one or more"),
        ({"multipleOf": 0}, "/multipleOf", "above 0"),
        ({"pattern": "\0a"}, "/pattern", "NUL"),
        ({"patternProperties": {"(": True}}, "/patternProperties", "Correct the pattern"),
        ({"pattern": r"(\p{L}{999}){999}"}, "/pattern", "Lower its counts"),
        ({"not": {"$ref": "#/$defs/gone"}}, "/not/$ref", "Point it at"),
        ({"$ref": "urn:example:elsewhere"}, "/$ref", "never fetched"),
        ({"$ref": "#/title", "title": "t"}, "/$ref", "Correct the reference"),
        ({"allOf": [{"$ref": "#"}]}, "/allOf/0/$ref", "Recurse only"),
        ({"$schema": DRAFT_2020, "prefixItems": [True], "items": [True]}, "/items", "one schema"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "/$schema", "later"),
    ],
)
def test_a_refusal_has_keyword_pointer_and_remedy(schema, pointer, remedy):
    message = refusal(schema).message
    assert f"'{pointer.rpartition('/')[2]}' at {pointer} " in message and remedy in message


@pytest.mark.parametrize("text", ["{", "[]", '{"const": 1e999}', '{"const": NaN}', r'{"const": "\ud800"}'])
def test_text_that_is_no_schema(text):
    assert refusal(text).code == "invalid_schema"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (False, "it is 'false'"),
        (requiring({"enum": []}), "'enum' at /properties/b"),
        (requiring({**INTEGER, "minimum": 0.2, "maximum": 0.8}), "'maximum' at /properties/b"),
        (requiring(False), "key 'b' must be there"),
        (requiring({"$ref": "#"}), "nests without end"),
        ({"allOf": [requiring(INTEGER), requiring({"type": "null"})]}, "and 'type' at /allOf/1/properties/b"),
        ({"allOf": [{"type": "string", "minLength": 2, "maxLength": 1}]}, "'maxLength' at /allOf/0"),
        ({"type": "object", "required": ["a"], "additionalProperties": False}, "key 'a' must be there"),
        ({"type": "array", "minItems": 1, "items": False}, "item 0 must be there"),
        ({**INTEGER, "multipleOf": 7, "minimum": 1, "maximum": 6}, "'multipleOf' at /multipleOf"),
        ({"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "'minItems'"),
    ],
)
def test_an_unsatisfiable_schema_is_refused_with_its_cause(schema, cause):
    error = refusal(schema)
    assert error.code == "unsatisfiable_constraint" and cause in error.message


def test_an_unsatisfiable_optional_branch_is_only_pruned():
    lowered = Lowered({"properties": {"a": {"enum": []}, "b": {"anyOf": [False, INTEGER]}}})
    assert lowered.accepts({"b": 1}) and not lowered.accepts({"a": 1})


def unique(items, least):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least}


@pytest.mark.parametrize(
    "schema",
    [
        unique({**INTEGER, "minimum": -500, "maximum": 499}, 1000),
        unique({"enum": [f"v{n}" for n in range(400)]}, 400),
        unique({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001}, 20),
        unique({"type": "string", "pattern": "^[a-f]$"}, 6),
        unique({"type": "string", "maxLength": 1}, 70),
        unique(requiring({"type": "boolean"}), 30),
        {"type": "array", "items": INTEGER, "minItems": 12, "contains": {"const": 0}, "maxContains": 1},
        {"type": "array", "maxItems": 1, "allOf": [{"contains": {"minimum": 70}}, {"contains": INTEGER}]},
        {"type": "array", "contains": {"const": "needle"}, "minContains": 30},
        {"type": "number", "multipleOf": 0.07, "minimum": 1000.01, "maximum": 1003},
        {**INTEGER, "multipleOf": 0.3, "minimum": 1},
        {**INTEGER, "minimum": 1, "oneOf": [{"multipleOf": 1009}, {"multipleOf": 2018}]},
        {"type": "number", "not": INTEGER, "minimum": 5, "maximum": 5.01},
        {"type": "string", "pattern": r"^(\w)\w*\1$", "minLength": 40},
        {"type": "object", "minProperties": 26, "propertyNames": {"pattern": "^[a-z]$"}},
    ],
)
def test_a_value_is_found_where_few_will_do(schema):
    assert not Lowered(schema).bad_witnesses()


def test_a_pattern_that_would_make_an_engine_backtrack_is_validated_all_the_same():
    lowered, text = Lowered({"pattern": "^(?:(?:a+(?!x))+b|a+c)$"}), '"' + "a" * 60 + 'c"'
    assert lowered.reads(text) and lowered.last_check.passes(text)


def test_a_pattern_that_runs_out_of_steps_does_not_count_as_unmatched():
    lowered = Lowered({"not": {"pattern": r"^(?:(a+)+\1b|a+c)$"}})
    assert lowered.accepts("ad") and not lowered.accepts("a" * 60 + "c")
