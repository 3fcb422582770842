"""`nullable`, `properties: {}` and keys that are integers mean what their authors mean by them."""

import json
from enum import IntEnum

import pytest
from pydantic import BaseModel

from benchmarks.judge import is_valid
from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import Schema
from grammar_cache.grammar.parser import Parser
from grammar_cache.schema.last_check import OriginalSchemaCheck
from tests.grammar_cache.schema.harness import BYTES, DRAFT_7, DRAFT_2020, Lowered, as_text

ONE = {"const": 1}
EMPTY = {"type": "object", "properties": {}}


@pytest.mark.parametrize("draft", [DRAFT_7, DRAFT_2020])
@pytest.mark.parametrize("nullable", [True, False])
@pytest.mark.parametrize(
    "beside",
    [
        ONE,
        {"type": "integer", "enum": [1]},
        {"$ref": "#/definitions/one"},
        {"allOf": [ONE]},
        {"anyOf": [ONE]},
        {"oneOf": [ONE, {"type": "string"}]},
        {"not": {"enum": [None, 2]}},
    ],
)
def test_nullable_allows_null_and_nothing_else(beside, nullable, draft):
    schema = {"$schema": draft, "items": {**beside, "nullable": nullable}, "definitions": {"one": ONE}}
    lowered = Lowered(schema)
    for value, valid in [([1], True), ([None], nullable), ([2], False)]:
        text = as_text(value)
        assert lowered.reads(text) == lowered.last_check.passes(text) == is_valid(text, schema) == valid
    assert not lowered.notes


def test_a_nullable_reference_leaves_other_uses_of_its_target_alone():
    use = {"$ref": "#/$defs/one"}
    lowered = Lowered({"prefixItems": [{**use, "nullable": True}, use], "$defs": {"one": ONE}})
    assert lowered.accepts([None, 1]) and not lowered.accepts([1, None])


@pytest.mark.parametrize(
    ("schema", "value", "generated"),
    [
        ({"properties": {"a": EMPTY}}, {"a": {"b": 1}}, True),
        ({"items": {"anyOf": [{"$ref": "#/$defs/e"}]}}, [{"b": 1}], True),
        ({"items": {**EMPTY, "additionalProperties": False}}, [{"b": 1}], False),
        ({"items": {**EMPTY, "patternProperties": {"^x": True}}}, [{"b": 1}], False),
        ({"items": {"allOf": [EMPTY, {"properties": {"a": True}}]}}, [{"b": 1}], False),
        (EMPTY, {"b": 1}, True),
        ({"$ref": "#/$defs/e"}, {"b": 1}, True),
        ({**EMPTY, "additionalProperties": False}, {"b": 1}, False),
    ],
)
def test_an_object_that_lists_nothing_is_free_form(schema, value, generated):
    assert Lowered({**schema, "$defs": {"e": EMPTY}}, closed=True).accepts(value) == generated


@pytest.mark.parametrize(
    ("schema", "is_open"),
    [
        (EMPTY, False),
        ({"$ref": "#/$defs/e", "$defs": {"e": EMPTY}}, False),
        ({**EMPTY, "additionalProperties": True}, True),
        ({"properties": {"b": EMPTY}}, True),
    ],
)
def test_a_tools_empty_signature_has_no_parameters(schema, is_open):
    accepts = Parser(lower(Schema(json.dumps(schema), objects_only=True), BYTES).grammar).accepts
    assert (accepts("{}"), accepts('{"b":{"c":1}}')) == (True, is_open)


class Deck(IntEnum):
    HOLD = -1
    UPPER = 12


class Ferry(BaseModel):
    cars: dict[Deck, int]
    boarding: Deck


def test_a_map_keyed_by_an_integer_enum_takes_the_decimal_strings():
    lowered = Lowered(Ferry.model_json_schema(), closed=True)
    assert lowered.fates == {("/properties/cars/propertyNames", "interpreted")}
    assert isinstance(lowered.last_check, OriginalSchemaCheck)
    text = Ferry(cars={Deck.HOLD: 30, Deck.UPPER: 4}, boarding=Deck.UPPER).model_dump_json()
    assert lowered.reads(text) and lowered.last_check.passes(text) and Ferry.model_validate_json(text)
    for cars, boarding in [({"1": 4}, 12), ({"12.0": 4}, 12), ({"UPPER": 4}, 12), ({}, "12")]:
        text = as_text({"cars": cars, "boarding": boarding})
        assert not lowered.reads(text) and not lowered.last_check.passes(text)


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ({"enum": [1, 2]}, ["1", "2"]),
        ({"allOf": [{"type": "integer", "const": 2}]}, ["2"]),
        ({"anyOf": [{"const": 1}, {"enum": [3]}]}, ["1", "3"]),
        ({"enum": [1, "2"]}, ["2"]),
        ({"enum": [True]}, []),
        ({"type": "string", "enum": [1]}, []),
        ({"enum": [1, 2], "minimum": 2}, []),
    ],
)
def test_only_a_plain_list_of_integers_is_read_as_keys(names, keys):
    lowered = Lowered({"propertyNames": names})
    for key in ("1", "2", "3", "True"):
        assert lowered.accepts({key: 0}) == lowered.last_check.passes(as_text({key: 0})) == (key in keys)


def test_a_value_that_refers_to_the_keys_schema_is_still_an_integer():
    lowered = Lowered({"propertyNames": ONE, "additionalProperties": {"$ref": "#/propertyNames"}})
    assert lowered.accepts({"1": 1}) and lowered.last_check.passes('{"1": 1}')
    assert not lowered.accepts({"1": "1"}) and not lowered.last_check.passes('{"1": "1"}')
