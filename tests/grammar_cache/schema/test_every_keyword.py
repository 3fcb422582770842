"""Every keyword that `keywords.py` lists is enforced, by itself and under `not`."""

import pytest

from grammar_cache.schema.keywords import ASSERTIONS
from tests.grammar_cache.schema.harness import DRAFT_7, DRAFT_2019, Lowered

NULL = {"type": "null"}

# For each keyword: a schema, a value that it accepts, and a value that only that keyword refuses.
SAMPLES = {
    "type": (NULL, None, 1),
    "enum": ({"enum": [1, 2]}, 2, 3),
    "const": ({"const": 1}, 1, 2),
    "minimum": ({"minimum": 1}, 1, 0),
    "maximum": ({"maximum": 1}, 1, 2),
    "exclusiveMinimum": ({"exclusiveMinimum": 1}, 2, 1),
    "exclusiveMaximum": ({"exclusiveMaximum": 1}, 0, 1),
    "multipleOf": ({"multipleOf": 3}, 6, 7),
    "minLength": ({"minLength": 1}, "a", ""),
    "maxLength": ({"maxLength": 1}, "a", "ab"),
    "pattern": ({"pattern": "a"}, "a", "b"),
    "format": ({"format": "date"}, "2024-02-29", "tomorrow"),
    "items": ({"items": NULL}, [None], [1]),
    "prefixItems": ({"prefixItems": [NULL]}, [None, 1], [1]),
    "additionalItems": ({"$schema": DRAFT_7, "items": [{}], "additionalItems": NULL}, [1, None], [1, 1]),
    "unevaluatedItems": ({"unevaluatedItems": NULL}, [None], [1]),
    "minItems": ({"minItems": 1}, [1], []),
    "maxItems": ({"maxItems": 1}, [1], [1, 2]),
    "uniqueItems": ({"uniqueItems": True}, [1, 2], [1, 1]),
    "contains": ({"contains": NULL}, [1, None], [1]),
    "minContains": ({"contains": NULL, "minContains": 2}, [None, None], [None]),
    "maxContains": ({"contains": NULL, "maxContains": 1}, [None], [None, None]),
    "properties": ({"properties": {"a": NULL}}, {"a": None}, {"a": 1}),
    "patternProperties": ({"patternProperties": {"a": NULL}}, {"ab": None}, {"ab": 1}),
    "additionalProperties": ({"additionalProperties": NULL}, {"a": None}, {"a": 1}),
    "unevaluatedProperties": ({"unevaluatedProperties": NULL}, {"a": None}, {"a": 1}),
    "propertyNames": ({"propertyNames": {"const": "a"}}, {"a": 1}, {"b": 1}),
    "required": ({"required": ["a"]}, {"a": 1}, {}),
    "minProperties": ({"minProperties": 1}, {"a": 1}, {}),
    "maxProperties": ({"maxProperties": 0}, {}, {"a": 1}),
    "dependencies": ({"$schema": DRAFT_7, "dependencies": {"a": ["b"]}}, {}, {"a": 1}),
    "dependentRequired": ({"dependentRequired": {"a": ["b"]}}, {}, {"a": 1}),
    "dependentSchemas": ({"dependentSchemas": {"a": False}}, {}, {"a": 1}),
    "allOf": ({"allOf": [NULL]}, None, 1),
    "anyOf": ({"anyOf": [NULL, {"const": 1}]}, 1, 2),
    "oneOf": ({"oneOf": [NULL, {}]}, 1, None),
    "not": ({"not": NULL}, 1, None),
    "if": ({"if": NULL, "then": False}, 1, None),
    "then": ({"if": True, "then": NULL}, None, 1),
    "else": ({"if": False, "else": NULL}, None, 1),
    "$ref": ({"$ref": "#/$defs/a", "$defs": {"a": NULL}}, None, 1),
    "$dynamicRef": ({"$dynamicRef": "#a", "$defs": {"a": {"$dynamicAnchor": "a", **NULL}}}, None, 1),
    "$recursiveRef": ({"$schema": DRAFT_2019, "type": "array", "items": {"$recursiveRef": "#"}}, [[]], [1]),
}
# `nullable` only allows more, and `x-quote` needs a request's text. Each has tests of its own.
NOT_REFUSING = {"nullable", "x-quote"}


def test_every_keyword_has_a_sample():
    assert SAMPLES.keys() == ASSERTIONS - NOT_REFUSING


@pytest.mark.parametrize("keyword", SAMPLES)
def test_the_keyword_refuses_its_sample(keyword):
    schema, valid, invalid = SAMPLES[keyword]
    lowered = Lowered(schema)
    assert lowered.accepts(valid)
    assert not lowered.accepts(invalid)


@pytest.mark.parametrize("keyword", SAMPLES)
def test_not_swaps_the_verdicts(keyword):
    schema, valid, invalid = SAMPLES[keyword]
    draft = {"$schema": schema["$schema"]} if "$schema" in schema else {}
    lowered = Lowered({**draft, "not": {"$id": "https://a.example/", **schema}})
    assert lowered.accepts(invalid)
    assert not lowered.accepts(valid)
