"""A part that nothing can fill gets a note, and no other part does."""

import pytest

from grammar_cache.schema import unsatisfiable
from tests.grammar_cache.schema.harness import Lowered

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
NO_INTEGER = {**INTEGER, "minimum": 0.2, "maximum": 0.8}
USE = {"$ref": "#/$defs/d"}


def holding(**properties):
    return {"type": "object", "properties": properties}


def requiring(**properties):
    return {**holding(**properties), "required": list(properties)}


def closed(schema):
    return {**schema, "additionalProperties": False}


CASES = {
    "property": (holding(a={"enum": []}, b=NO_INTEGER, c=INTEGER), ["/properties/a", "/properties/b"]),
    "outermost part": (holding(a=requiring(b=NO_INTEGER)), ["/properties/a"]),
    "endless": (holding(a=USE) | {"$defs": {"d": requiring(b=USE)}}, ["/properties/a"]),
    "barred by a sibling": ({"allOf": [closed(holding(a=True)), holding(b=True)]}, ["/allOf/1/properties/b"]),
    "barred by its name": (
        holding(a=True, bb=True) | {"propertyNames": {"maxLength": 1}},
        ["/properties/bb"],
    ),
    "items": ({"items": NO_INTEGER}, ["/items"]),
    "listed items": ({"items": [INTEGER, NO_INTEGER]}, ["/items/1"]),
    "branch": ({"anyOf": [NO_INTEGER, INTEGER, requiring(a=NO_INTEGER)]}, ["/anyOf/0", "/anyOf/2"]),
    "branch of another type": (
        {**STRING, "oneOf": [INTEGER, {"const": 1}, STRING]},
        ["/oneOf/0", "/oneOf/1"],
    ),
    "branch out of range": (
        {**INTEGER, "maximum": 5, "anyOf": [{"minimum": 9}, {"minimum": 1}]},
        ["/anyOf/0"],
    ),
    "branch with a barred key": (
        closed(holding(a=True)) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ["/anyOf/1"],
    ),
    "branch with an unknown tag": (
        requiring(k={"enum": [1, 2]}) | {"oneOf": [holding(k={"const": tag}) for tag in (1, 2, 3)]},
        ["/oneOf/2"],
    ),
    "false": (holding(a=False, b={"anyOf": [{"not": {}}, {"items": False}]}), []),
    "struck out": ({"allOf": [holding(a=True, b=True), holding(a=False)], "not": {"required": ["b"]}}, []),
    "conditions": (
        holding(k={"enum": [1, 2]}, a=INTEGER)
        | {"if": holding(k={"anyOf": [{"const": 1}, {"const": 3}]}), "then": holding(a=STRING)},
        ["/then/properties/a"],
    ),
    "filled elsewhere": (
        holding(a={**USE, **STRING}, b=USE, c={"allOf": [closed(holding()), USE]})
        | {"$defs": {"d": {"anyOf": [STRING, holding(x=True)]}}},
        [],
    ),
    "constants": ({"enum": ["a", 1], "anyOf": [STRING, INTEGER]}, []),
    "overlapping branches": ({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}, {"minimum": 9}]}, []),
}


@pytest.mark.parametrize(("schema", "pointers"), CASES.values(), ids=CASES)
def test_what_is_reported(schema, pointers):
    assert {pointer for pointer, how in Lowered(schema).fates if how == "narrowed"} == set(pointers)


def test_a_long_union_takes_one_comparison_a_branch(monkeypatch):
    compared, intersect = [], unsatisfiable.intersect
    monkeypatch.setattr(unsatisfiable, "intersect", lambda *pair: compared.append(pair) or intersect(*pair))
    branches = [requiring(k={"const": tag}) for tag in range(200)]
    lowered = Lowered(holding(k={"minimum": 1}) | {"anyOf": branches})
    assert lowered.fates == {("/anyOf", "narrowed"), ("/anyOf/0", "narrowed")}  # and its tag comes first
    assert len(compared) <= len(branches)
