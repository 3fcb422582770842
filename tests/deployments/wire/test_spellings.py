import json

import pytest

from deployments.wire.constraint_fields import ConstrainedRequest
from deployments.wire.tools import FunctionDefinition
from grammar_cache.constraint import Choice, GrammarText, Literal, Regex, Schema
from grammar_cache.notations.structural_tag import read_structural_tag
from grammar_cache.request_errors import GramserveError

SCHEMA = {"type": "object", "properties": {"z": {"const": None}, "a": {"type": "string"}}}
COMPACT = '{"type":"object","properties":{"z":{"const":null},"a":{"type":"string"}}}'
ANY_OBJECT = Schema('{"type":"object"}')
EBNF = 'root ::= "a"'
TAG = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": SCHEMA}}
LEGACY_TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<f>", "schema": SCHEMA, "end": "</f>"}],
    "triggers": ["<f"],
}

SCHEMA_SPELLINGS = [
    lambda s: {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": s}}},
    lambda s: {"response_format": {"type": "json_schema", "json_schema": {"schema": s, "strict": None}}},
    lambda s: {"response_format": {"type": "json_schema", "json_schema": s}},
    lambda s: {"response_format": {"type": "json_schema", "schema": s}},
    lambda s: {"response_format": {"type": "json_object", "schema": s}},
    lambda s: {"structured_outputs": {"json": s}},
    lambda s: {"guided_json": s},
    lambda s: {"json_schema": s},
    lambda s: {"json_schema": {"name": "x", "schema": s}},
]


def constraint_of(fields, empty_schema="refuse"):
    return ConstrainedRequest.parse({"model": "m", **fields}).constraint(empty_schema)


def refusal(fields):
    with pytest.raises(GramserveError) as caught:
        constraint_of(fields)
    assert caught.value.status == 400
    return caught.value


@pytest.mark.parametrize("spell", SCHEMA_SPELLINGS)
@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA, indent=2), f"\ufeff{COMPACT}"])
def test_every_spelling_of_a_schema_gives_the_same_text_in_the_callers_order(spell, schema):
    assert constraint_of(spell(schema)) == Schema(COMPACT)


def test_a_tools_schema_and_a_tag_may_start_with_a_byte_order_mark_too():
    assert FunctionDefinition(name="f", parameters=f"\ufeff{COMPACT}").shown().parameters == SCHEMA
    tag = {**TAG, "format": {"type": "json_schema", "json_schema": f"\ufeff{COMPACT}"}}
    marked = {"structured_outputs": {"structural_tag": f"\ufeff{json.dumps(tag)}"}}
    assert constraint_of(marked) == read_structural_tag(TAG)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"response_format": {"type": "text"}, "structured_outputs": {}, "guided_json": None}, None),
        ({"structured_outputs": {"json_object": False, "regex": None}}, None),
        ({"response_format": {"type": "json_object"}}, ANY_OBJECT),
        ({"structured_outputs": {"json_object": True}}, ANY_OBJECT),
        ({"structured_outputs": {"regex": "a+"}}, Regex("a+")),
        ({"guided_regex": "a+"}, Regex("a+")),
        ({"regex": ""}, Regex("")),
        ({"structured_outputs": {"grammar": EBNF}}, GrammarText(EBNF)),
        ({"guided_grammar": EBNF}, GrammarText(EBNF)),
        ({"grammar": EBNF}, GrammarText(EBNF)),
        ({"ebnf": EBNF}, GrammarText(EBNF)),
        ({"structured_outputs": {"choice": ["a", "b"]}}, Choice((Literal("a"), Literal("b")))),
        ({"guided_choice": ["a"], "guided_decoding_backend": "xgrammar"}, Choice((Literal("a"),))),
        ({"guided_json": False}, Schema("false")),
        ({"guided_json": {"title": "x"}}, Schema('{"title":"x"}')),
        ({"guided_json": {"items": {}}}, Schema('{"items":{}}')),
        ({"json_schema": {"name": "x", "type": "null"}}, Schema('{"name":"x","type":"null"}')),
        ({"guided_json": SCHEMA, "json_schema": json.dumps(SCHEMA)}, Schema(COMPACT)),
    ],
)
def test_spellings(fields, expected):
    assert constraint_of(fields) == expected


def test_options_apply_to_a_schema_that_is_spelled_elsewhere():
    options = {"disable_any_whitespace": True, "disable_additional_properties": False}
    assert constraint_of({"guided_json": SCHEMA, "structured_outputs": options}) == Schema(COMPACT, **options)


def test_options_reach_grammars_and_tags():
    options = {"disable_any_whitespace": True, "disable_additional_properties": False}
    lark = "start: %json {}"
    assert constraint_of({"structured_outputs": {"grammar": lark, **options}}) == GrammarText(lark, **options)
    assert constraint_of({"response_format": TAG, "structured_outputs": options}) == Schema(
        COMPACT, **options, pointer="/format/json_schema"
    )


@pytest.mark.parametrize("tag", [TAG, LEGACY_TAG])
def test_every_spelling_of_a_structural_tag_gives_the_same_constraint(tag):
    expected = read_structural_tag(tag)
    assert constraint_of({"response_format": tag}) == expected
    assert constraint_of({"structured_outputs": {"structural_tag": tag}}) == expected
    assert constraint_of({"structured_outputs": {"structural_tag": json.dumps(tag)}}) == expected


@pytest.mark.parametrize("spell", SCHEMA_SPELLINGS)
@pytest.mark.parametrize("empty", [{}, "{}", " {} "])
def test_the_empty_schema_is_refused_unless_the_config_serves_it(spell, empty):
    assert "json_object" in refusal(spell(empty)).message
    assert constraint_of(spell(empty), empty_schema="object") == ANY_OBJECT


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"guided_json": SCHEMA, "regex": "a"}, "`guided_json` and `regex`"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice"),
        ({"structured_outputs": {"jsn": SCHEMA}}, "jsn"),
        ({"structured_outputs": {"whitespace_pattern": " "}}, "whitespace_pattern"),
        ({"structured_outputs": {"disable_any_whitespace": True}}, "no constraint"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "/format is missing"),
        ({"structured_outputs": {"structural_tag": "{"}}, "structured_outputs.structural_tag"),
        ({"structured_outputs": {"structural_tag": '{"triggers": ["\\ud800"]}'}}, "surrogate"),
        ({"response_format": {**TAG, "schema": SCHEMA}}, "/schema is not a known field"),
        ({"response_format": {**LEGACY_TAG, "type": "json_object"}}, "response_format.structures"),
        ({"response_format": TAG, "guided_json": SCHEMA}, "different constraints"),
        ({"structured_outputs": {"choice": []}}, "choice"),
        ({"structured_outputs": "a+"}, "structured_outputs"),
        ({"response_format": {"type": "structural_tag", "format": {"type": "token"}}}, "token-level"),
        ({"response_format": {"type": "json_schema"}}, "no schema"),
        ({"response_format": {"type": "text", "schema": SCHEMA}}, "response_format.schema"),
        ({"response_format": {"type": "json_object", "regex": "a"}}, "response_format.regex"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}, "json_schema.schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "x", "shema": {}}}}, "shema"),
        ({"json_schema": {"schema": SCHEMA, "required": ["a"]}}, "json_schema.required"),
        ({"guided_jsn": SCHEMA}, "Did you mean `guided_json`"),
        ({"responseFormat": {"type": "json_object"}}, "Did you mean `response_format`"),
        ({"format": "json"}, "format"),
        ({"response_schema": SCHEMA}, "response_schema"),
        ({"disable_any_whitespace": True}, "disable_any_whitespace"),
        ({"extra_body": {"guided_json": SCHEMA}}, "extra_body"),
        ({"guided_json": "{"}, "guided_json"),
        ({"guided_json": "[]"}, "guided_json"),
        ({"guided_json": '{"maximum": NaN}'}, "guided_json"),
        ({"guided_json": '{"maximum": 1e999}'}, "guided_json"),
        ({"guided_json": '{"const": "\\ud800"}'}, "surrogate"),
        ({"guided_json": '{"not":' * 200 + "true" + "}" * 200}, "nested"),
        ({"guided_json": "[" * 100_000}, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_fault(fields, named):
    assert named in refusal(fields).message
