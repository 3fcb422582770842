import pytest

from benchmarks.judge import fields_right, is_valid

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
NULLABLE_CHAIN = {
    "$schema": DRAFT_4,
    "type": "object",
    "nullable": True,
    "properties": {"next": {"$ref": "#"}},
}


@pytest.mark.parametrize(
    ("text", "schema", "valid"),
    [
        ("null", {"type": "string"}, False),
        ("null", {"type": "string", "nullable": True}, True),
        ("1", {"type": "string", "nullable": True}, False),
        ("null", {"enum": ["a"], "nullable": True}, True),
        ("19.99", {"multipleOf": 0.01}, True),
        ("19.995", {"multipleOf": 0.01}, False),
        ("0.30000000000000000001", {"multipleOf": 0.1}, False),
        ("1e-999999999", {"multipleOf": 0.1}, False),
        ('{"next": {"next": null}}', NULLABLE_CHAIN, True),
        ('"2023-02-28"', {"$schema": DRAFT_4, "format": "date"}, True),
        ('"2023-02-31"', {"$schema": DRAFT_4, "format": "date"}, False),
        ('"noon"', {"format": "date-time"}, False),
        ("1", {"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, False),
        ("2", {"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, True),
        ('{"a": 1, "a": 1}', True, False),
        ("NaN", True, False),
        ("1e999", True, False),
        ("9" * 400, True, False),
        ('["\\ud83d"]', True, False),
        ('{"\\udc00": 1}', True, False),
        ('"\\ud83d\\ude00"', {"pattern": "^.$"}, True),
        ('"7\\n"', {"pattern": r"^\d$"}, False),
        ('"٣"', {"pattern": r"^\d$"}, False),
        ('"é"', {"pattern": r"^\p{L}$"}, True),
        ('"a_b"', {"pattern": r"^a\_b$"}, True),
        ('{"é": 1}', {"patternProperties": {r"^\w$": False}}, True),
        ('{"é": 1}', {"patternProperties": {r"^\w$": True}, "additionalProperties": False}, False),
        ('{"é": 1}', {"patternProperties": {r"^\w$": True}, "unevaluatedProperties": False}, False),
        ('{"a": ', True, False),
    ],
)
def test_is_valid(text, schema, valid):
    assert is_valid(text, schema) is valid


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ('{"a": 1.0, "b": ["x", true], "c": [], "more": 0}', 1),
        ('{"a": true, "b": ["x", 1], "c": {}}', 0.25),
        ('{"a": 1, "b": [', 0),
    ],
)
def test_fields_right(text, share):
    assert fields_right(text, {"a": 1, "b": ["x", True], "c": []}) == share
