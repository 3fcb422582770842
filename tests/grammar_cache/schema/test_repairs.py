"""A mistake with one possible meaning is repaired, with a note. An ambiguous one is refused."""

import pytest

from tests.grammar_cache.schema.harness import DRAFT_4, DRAFT_7, DRAFT_2020, Lowered, refusal

INTEGER = {"type": "integer"}


def holding(**properties):
    return {"properties": properties}


CASES = {
    "capitals": ({"type": "ARRAY", "items": {"type": "Str"}}, ["/type", "/items/type"], [["a"]], [[1], {}]),
    "aliases": ({"type": ["int", "bool", None]}, ["/type"], [1, True, None], [1.5, "a"]),
    "any type": ({"type": "TYPE_UNSPECIFIED", "minimum": 1}, ["/type"], [1.5, "a", None], [0]),
    "nulls": ({**INTEGER, "enum": None, "any_of": None, "default": None}, ["/enum", "/any_of"], [1], [None]),
    "null const": ({"const": None}, [], [None], [1]),
    "null reference": ({"$schema": DRAFT_7, "$ref": None, **INTEGER}, ["/$ref"], [1], ["a"]),
    "required flags": (
        {**holding(a={"required": True}, b={"required": False}, c=True), "required": ["c"]},
        ["/properties/a/required", "/properties/b/required"],
        [{"a": 1, "c": 1}],
        [{"a": 1}, {"c": 1}],
    ),
    "required beside a reference": (
        {"$schema": DRAFT_7, **holding(a={"$ref": "#/$defs/n", "required": True}), "$defs": {"n": INTEGER}},
        ["/properties/a/required"],
        [{"a": 1}],
        [{}, {"a": ""}],
    ),
    "one required name": ({**holding(ab=True), "required": "ab"}, ["/required"], [{"ab": 1}], [{}]),
    "list of items": (
        {"$schema": DRAFT_2020, "items": [INTEGER], "additionalItems": False},
        ["/items"],
        [[1]],
        [["a"], [1, 1]],
    ),
    "flag": ({"$schema": DRAFT_7, "minimum": 1, "exclusiveMinimum": True}, ["/exclusiveMinimum"], [2], [1]),
    "flag at home": ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, [], [2], [1]),
    "quoted": ({"minItems": "1", "maximum": "-2.5"}, ["/minItems", "/maximum"], [[1], -3], [[], -2]),
    "quoted flag": ({"additionalProperties": "false"}, ["/additionalProperties"], [{}], [{"a": 1}]),
    "snake case": (
        {"any_of": [INTEGER, {"type": "array", "min_items": "1"}]},
        ["/any_of", "/any_of/1/min_items"],
        [1, [1]],
        [[], "a"],
    ),
    "bare ref": ({"ref": "#/defs/n", "defs": {"n": INTEGER}}, ["/ref"], [1], ["a"]),
    "the caller's own names": (
        {"min_items": {}, "ref": "x", "max_length": 1, "maxLength": 2},
        [],
        ["ab"],
        [],
    ),
    "quoted enum": ({"type": "INTEGER", "enum": ["7", "-1"]}, ["/type", "/enum"], [7, -1], ["7", 2]),
    "enum of strings": ({"type": ["integer", "string"], "enum": ["7"]}, [], ["7"], [7]),
    "empty containers": ({"properties": [], "required": {}}, ["/properties", "/required"], [{}], []),
    "names for schemas": (
        {**holding(a="int"), "items": "string", "anyOf": ["dict", "array"]},
        ["/properties", "/items", "/anyOf"],
        [{"a": 1}, ["a"]],
        [{"a": ""}, [1], 1],
    ),
}


@pytest.mark.parametrize(("schema", "pointers", "valid", "invalid"), CASES.values(), ids=CASES)
def test_a_slip_is_read_as_it_was_meant(schema, pointers, valid, invalid):
    lowered = Lowered(schema)
    assert list(filter(lowered.accepts, valid + invalid)) == valid
    assert {pointer for pointer, how in lowered.fates if how == "interpreted"} == set(pointers)


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        ({"type": "date"}, "/type"),
        ({"type": ["int", "text"]}, "/type"),
        ({"anyOf": [INTEGER, {"type": None}]}, "/anyOf/1/type"),
        ({**holding(a=True), "required": True}, "/required"),
        ({**holding(a=True, b=True), "required": "a,b"}, "/required"),
        (holding(type="object", properties={}), "/properties"),
        (holding(a="the name"), "/properties"),
        (holding(a=None), "/properties"),
        ({"minimum": "2020-01-01"}, "/minimum"),
        ({"maxItems": "0"}, "/maxItems"),
        ({"minItems": "1.5"}, "/minItems"),
        ({"prefixItems": [True], "items": [True]}, "/items"),
    ],
)
def test_an_ambiguous_slip_is_refused(schema, pointer):
    assert f" at {pointer} " in refusal(schema).message
