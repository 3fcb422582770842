import datetime
from random import Random
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from deployments.dialect.sketch import sketch
from tests.grammar_cache.schema.random_schemas import random_schema
from tests.grammar_cache.schema.test_random_schemas import mutated


class Stop(BaseModel):
    port: str = Field(description="Its name,\nin English")
    onward: "Stop | None"


class Voyage(BaseModel):
    """One sailing."""

    day: datetime.date
    tide: Literal["ebb", "flood"] = "ebb"
    first: Stop
    cargo: list[int]


def test_a_model_is_sketched_with_its_types_and_descriptions():
    assert sketch(Voyage.model_json_schema()).splitlines() == [
        "// One sailing.",
        "{",
        '  "day": string (YYYY-MM-DD),',
        '  "tide": "ebb" | "flood", // Optional',
        '  "first": {',
        '    "port": string, // Its name, in English',
        '    "onward": ... | null,',
        "  },",
        '  "cargo": [integer, ...],',
        "}",
    ]


def doubling(link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(60)}
    return {"$ref": "#/$defs/d0", "$defs": links}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {f"key{n}": {"type": "string"} for n in range(5000)}},
        {"enum": list(range(50_000))},
        {"anyOf": [{"const": n} for n in range(5000)]},
        doubling(lambda ref: {"properties": dict.fromkeys("abcdef", ref)}),
        doubling(lambda ref: {"allOf": [ref] * 9}),
    ],
)
def test_a_huge_schema_is_not_shown_in_part(schema):
    assert sketch(schema) == ""


def test_a_damaged_schema_is_left_for_the_compiler_to_refuse():
    random = Random(0)
    sketches = [sketch(mutated(random, mutated(random, random_schema(random)))) for _ in range(2000)]
    assert sum(map(bool, sketches)) > 500


def test_a_branch_has_the_shared_keys_and_starts_with_its_name():
    cat = {"properties": {"lives": {"type": "integer"}, "kind": {"type": "string"}}, "required": ["lives"]}
    schema = {
        "$defs": {"Cat": cat},
        "properties": {"id": {"type": "string"}},
        "oneOf": [{"$ref": "#/$defs/Cat"}],
        "discriminator": {"propertyName": "kind"},
    }
    assert (
        " ".join(sketch(schema).split()) == '{ "kind": "Cat", "id": string, // Optional "lives": integer, }'
    )
