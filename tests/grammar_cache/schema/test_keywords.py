"""What each keyword accepts and rejects."""

import json
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from grammar_cache.grammar.parser import Parser
from grammar_cache.regular.charset import CharSet
from tests.grammar_cache.schema.harness import (
    DRAFT_4,
    DRAFT_6,
    DRAFT_7,
    DRAFT_2019,
    DRAFT_2020,
    Lowered,
    vocabulary_of,
)

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
SIBLING = {"definitions": {"n": INTEGER}, "items": {"$ref": "#/definitions/n", "minimum": 5}}
SPARED = {"contains": STRING, "unevaluatedItems": INTEGER}
MANY_CLASSES = {"patternProperties": dict.fromkeys("abcdefgh", True)}
GENERIC = {
    "$id": "https://a.example/",
    "properties": {name: {"$ref": name} for name in ("counts", "names", "list")},
    "$defs": {
        "list": {"$id": "list", "items": {"$dynamicRef": "#T"}, "$defs": {"T": {"$dynamicAnchor": "T"}}},
        "counts": {"$id": "counts", "$ref": "list", "$defs": {"T": {"$dynamicAnchor": "T", **INTEGER}}},
        "names": {"$id": "names", "$ref": "list", "$defs": {"T": {"$dynamicAnchor": "T", **STRING}}},
    },
}
EXTENDED = {
    "$schema": DRAFT_2019,
    "$id": "https://a.example/",
    "properties": {
        "short": {"$id": "short", "$recursiveAnchor": True, "$ref": "tree", "maxItems": 1},
        "any": {"$ref": "tree"},
    },
    "$defs": {"tree": {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}},
}

CASES = {
    "draft 4 flags": ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, [1.5], [1]),
    "draft 4 has no const": ({"$schema": DRAFT_4, "const": 1}, [1, 2], []),
    "draft 6 has const but no if": ({"$schema": DRAFT_6, "const": 1, "if": True, "then": False}, [1], [2]),
    "draft 7 ignores siblings": ({"$schema": DRAFT_7, **SIBLING}, [[1]], [["a"]]),
    "2019 heeds siblings": ({"$schema": DRAFT_2019, **SIBLING}, [[5]], [[1]]),
    "2019 contains spares nothing": ({"$schema": DRAFT_2019, **SPARED}, [1], [["a", 1]]),
    "2020 contains spares": ({"$schema": DRAFT_2020, **SPARED}, [["a", 1]], [["a", None]]),
    "2020 has no dependencies": ({"$schema": DRAFT_2020, "dependencies": {"a": ["b"]}}, [{"a": 1}], []),
    "dependencies": ({"dependencies": {"a": ["b"], "c": False}}, [{"a": 1, "b": 1}], [{"a": 1}, {"c": 1}]),
    "array items": ({"items": [STRING], "additionalItems": INTEGER}, [["a", 1]], [[1], ["a", "b"]]),
    "empty array items": ({"items": [], "unevaluatedItems": False}, [[]], [[1]]),
    "$schema in data": ({"default": {"$schema": "http://json-schema.org/draft-03/schema#"}}, [1], []),
    "nullable": ({**STRING, "nullable": True}, ["a", None], [1]),
    "no type": ({"minLength": 2, "minimum": 2}, ["ab", 2, None, []], ["a", 1]),
    "booleans": ({"properties": {"a": True, "b": False}}, [{"a": []}], [{"b": 1}]),
    "$id": ({"$id": "https://a.example/x", "$ref": "y", "$defs": {"y": {"$id": "y", **STRING}}}, ["a"], [1]),
    "anchor": ({"$ref": "#n", "$defs": {"x": {"$anchor": "n", **STRING}}}, ["a"], [1]),
    "escaped pointer": ({"$ref": "#/$defs/a~1b~0%25", "$defs": {"a/b~%": STRING}}, ["a"], [1]),
    "recursion": ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[[1]]]),
    "$dynamicRef": ({"$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}}, [[[]]], [[1]]),
    "$dynamicRef by each path": (
        GENERIC,
        [{"counts": [1], "names": ["a"], "list": [None]}],
        [{"counts": ["a"]}, {"names": [1]}],
    ),
    "$recursiveRef by each path": (EXTENDED, [{"short": [[1]], "any": [[1, 1]]}], [{"short": [[1, 1]]}]),
    "allOf": ({"allOf": [{"minimum": 2}, {"maximum": 3}, INTEGER]}, [2, 3], [1, 4, 2.5]),
    "beside anyOf": ({"anyOf": [STRING, INTEGER], "maxLength": 1}, ["a", 10], ["ab", None]),
    "beside enum": ({"enum": ["a", "bb", 1], **STRING, "minLength": 2}, ["bb"], ["a", 1]),
    "oneOf": ({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}, [2, 3], [6, 1, "a"]),
    "oneOf constants": ({"oneOf": [{"enum": [1, 2]}, {"enum": [2.0, True]}]}, [1, True], [2]),
    "not": ({"not": {"enum": ["a", 1, [1]]}}, ["b", 2, [2], True], ["a", 1, 1.0, [1]]),
    "if": ({"if": {"minimum": 9}, "then": {"multipleOf": 5}, "else": {"minimum": 7}}, [8, 10], [6, 9]),
    "dependentRequired": ({"dependentRequired": {"a": ["b"]}}, [{"b": 1}, {"a": 1, "b": 1}], [{"a": 1}]),
    "dependentSchemas": ({"dependentSchemas": {"a": {"maxProperties": 1}}}, [{"a": 1}], [{"a": 1, "b": 1}]),
    "required alone": ({"required": ["a"], "additionalProperties": STRING}, [{"a": ""}], [{}, {"a": 1}]),
    "patternProperties": (
        {"patternProperties": {"^a": INTEGER, "b$": {"minimum": 2}}},
        [{"ab": 2, "c": ""}],
        [{"ab": 1}, {"a": ""}],
    ),
    "too many key classes": (
        {"allOf": [MANY_CLASSES, {"additionalProperties": STRING}]},
        [{"a": ""}],
        [{"a": 1}],
    ),
    "propertyNames": ({"propertyNames": {"maxLength": 1}}, [{"a": 1}], [{"ab": 1}]),
    "property counts": (
        {"minProperties": 2, "maxProperties": 2},
        [{"a": 1, "b": 1}],
        [{"a": 1}, dict.fromkeys("abc")],
    ),
    "unevaluatedProperties": (
        {"anyOf": [{"properties": {"a": STRING}}, True], "unevaluatedProperties": False},
        [{"a": ""}],
        [{"a": 1}, {"b": 1}],
    ),
    "prefixItems": ({"prefixItems": [STRING, INTEGER], "items": False}, [[], ["a", 1]], [[1], ["a", 1, 1]]),
    "item counts": ({"minItems": 2, "maxItems": 3}, [[1, 1]], [[1], [1] * 4]),
    "uniqueItems": ({"uniqueItems": True}, [[1, True, 12]], [[1, 1.0], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]]),
    "contains": ({"contains": STRING, "minContains": 2, "maxContains": 2}, [["", 1, ""]], [[""], [""] * 3]),
    "unevaluatedItems": ({"allOf": [{"prefixItems": [True]}], "unevaluatedItems": False}, [[1]], [[1, 1]]),
    "lengths": ({"minLength": 2, "maxLength": 2}, ["😀é", '"\n'], ["😀", "abc"]),
    "unanchored pattern": ({"pattern": r"\d"}, ["a1b"], ["a", "٣"]),
    "lookarounds": ({"pattern": r"^(?=.*\d)(?!x).+(?<!y)$"}, ["a1"], ["x1", "1y", "a"]),
    "pattern, length and format": (
        {"pattern": "^1", "maxLength": 7, "format": "ipv4"},
        ["1.2.3.4"],
        ["2.2.3.4", "10.2.3.4", "1"],
    ),
    "backreference": ({"pattern": r"^(a+)b\1$"}, ["aabaa"], ["aaba"]),
    "any script": ({"properties": {"名前": {"const": "Ωμέγα"}}}, [{"名前": "Ωμέγα"}], [{"名前": "x"}]),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_keyword(schema, valid, invalid):
    lowered = Lowered(schema)
    assert list(filter(lowered.accepts, valid + invalid)) == valid
    assert not lowered.bad_witnesses()


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"maxLength": 1}, [r'"\ud83d\ude00"', r'"\u00e9"', r'"\/"'], ['"\n"', r'"\ud83d"', r'"\ude00"']),
        ({"type": "object"}, ['{"a":1,"b":{"a":1}}'], ['{"a":1,"a":1}', r'{"a":1,"\u0061":1}']),
        ({"properties": {"a": INTEGER}}, ['{"a":1,"b":1}'], ['{"a":1,"a":1}', r'{"\u0061":"x"}']),
        (
            {"properties": {"b": True, "a": True}, "required": ["a", "b"]},
            ['{"b":1,"a":1}'],
            ['{"a":1,"b":1}'],
        ),
        ({"const": "é"}, ['"é"'], [r'"\u00e9"']),
        (True, ["[ 1,\r\n\t2 ]"], [" 1", "1\n", "[  1]", "[\n\n1]", "[1 ,2]", "[\n" + " " * 300 + "1]"]),
    ],
)
def test_spelling(schema, accepted, rejected):
    assert list(filter(Lowered(schema).reads, accepted + rejected)) == accepted


def test_a_first_character_that_the_length_rules_out_is_not_offered():
    parser = Parser(Lowered({"type": "string", "pattern": "7", "maxLength": 1}).grammar)
    assert parser.next_characters(parser.read(parser.start(), '"')) == CharSet.of("7")


def test_whitespace_can_be_disabled():
    texts = ['{"a":[1,2]}', '{"a": [1,2]}', '{"a":[1, 2]}', '{\n"a":[1,2]}']
    assert list(filter(Lowered(True, compact=True).reads, texts)) == texts[:1]


def test_pretty_printed_json_is_accepted():
    assert Lowered(True).reads(json.dumps({"a": [[{"b": [1, {}]}]]}, indent=4))


A = {"type": "object", "properties": {"a": INTEGER}}


@pytest.mark.parametrize(
    ("schema", "generated", "withheld"),
    [
        (A, [{"a": 1}], [{"b": 1}]),
        ({"type": "object"}, [{"b": 1}], []),
        ({**A, "additionalProperties": True}, [{"b": 1}], []),
        ({**A, "required": ["b"]}, [{"a": 1, "b": 1}], [{"b": 1, "c": 1}]),
        ({"allOf": [A, {"properties": {"b": True}}]}, [{"a": 1, "b": 1}], [{"c": 1}]),
        ({**A, "patternProperties": {"^x": True}}, [{"x1": 1}], [{"b": 1}]),
        ({**A, "not": {"properties": {"b": True}, "required": ["a"]}}, [{}], [{"a": 1}, {"b": 1}]),
        ({**A, "if": {"required": ["b"]}, "then": {"required": ["a"]}}, [{}], [{"a": 1, "b": 1}]),
        ({**A, "minProperties": 2}, [{"a": 1, "b": 1}], []),
        ({**A, "not": {"propertyNames": {"const": "a"}}}, [{"b": 1}], [{"a": 1}]),
        ({"items": A, "contains": {"required": ["b"]}}, [[{"a": 1}, {"b": 1}]], [[{"b": 1}, {"c": 1}]]),
    ],
)
def test_closing_objects_only_narrows(schema, generated, withheld):
    lowered = Lowered(schema, closed=True)
    assert list(filter(lowered.accepts, generated + withheld)) == generated
    assert not lowered.bad_witnesses()


def test_only_what_the_tokens_cannot_spell_is_escaped():
    schema = {"prefixItems": [{"const": "é"}, {"const": "ж"}], "minItems": 2, "uniqueItems": True}
    lowered = Lowered(schema, vocabulary=vocabulary_of(set(range(256)) - {"ж".encode()[0]}))
    assert lowered.reads(r'["é","\u0436"]') and not lowered.bad_witnesses()


def test_what_pydantic_emits():
    class Rig(Enum):
        SLOOP = "sloop"

    class Sail(BaseModel):
        kind: Literal["sail"]
        rig: Rig

    class Motor(BaseModel):
        kind: Literal["motor"]
        power: Annotated[float, Field(gt=0)]

    class Boat(BaseModel):
        drive: Annotated[Sail | Motor, Field(discriminator="kind")]
        built: date
        size: tuple[int, int]
        stores: dict[str, int]
        tender: "Boat | None" = None

    boat = {
        "drive": {"kind": "sail", "rig": "sloop"},
        "built": "1999-01-31",
        "size": [9, 3],
        "stores": {"x": 1},
    }
    lowered = Lowered(Boat.model_json_schema(), closed=True)
    assert lowered.accepts(boat | {"tender": boat | {"tender": None}})
    faults = [
        {"drive": {"kind": "motor", "power": 0}},
        {"built": "soon"},
        {"size": [9]},
        {"stores": {"x": ""}},
    ]
    assert not any(lowered.accepts(boat | fault) for fault in faults)
    assert {note.keyword for note in lowered.notes} <= {"discriminator"}


def test_in_draft_4_no_integer_has_a_point_even_in_a_constant_or_under_a_check():
    nested = Lowered({"$schema": DRAFT_4, "enum": [[1.0], [2]], "items": {"type": "integer"}})
    assert (nested.reads("[1.0]"), nested.reads("[2]")) == (False, True)
    checked = Lowered({"$schema": DRAFT_4, "not": {"oneOf": [{"type": "integer"}, {"minimum": 0}]}})
    assert (checked.reads("1.0"), checked.reads("1")) == (False, True)
