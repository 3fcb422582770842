"""Work is counted in grammar parts and in function calls, which no busy machine can change."""

import cProfile
import json

import pytest

from benchmarks.judge import is_valid
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.grammar.builder import MAX_MASKED_TEXTS
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from grammar_cache.schema.normalisation import MAX_COMPOSITION_DEPTH
from grammar_cache.schema.reader import MAX_NESTING, MAX_SCHEMA_BYTES
from tests.grammar_cache.schema.harness import BYTES, Lowered, refusal


def properties(size):
    return {f"key{n}": {"type": "string"} for n in range(size)}


def tagged(tag):
    return {"type": "object", "properties": {"tag": {"const": tag}}, "required": ["tag"]}


GROWING = {
    "optional": lambda size: {"properties": properties(size)},
    "required": lambda size: {"properties": properties(size), "required": list(properties(size))},
    "enum": lambda size: {"enum": list(properties(size)), "minLength": 1},
    "oneOf constants": lambda size: {"oneOf": [{"const": name} for name in properties(size)]},
    "oneOf objects": lambda size: {"oneOf": list(map(tagged, properties(size)))},
    "anchors": lambda size: {
        "prefixItems": [{"$ref": f"#{name}"} for name in properties(size)],
        "$defs": {name: {"$anchor": name, "type": "null"} for name in properties(size)},
    },
}


def calls_to_lower(schema):
    with cProfile.Profile() as profile:
        Lowered(schema, closed=True)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("schema_of", GROWING.values(), ids=GROWING)
def test_ten_times_the_size_is_about_ten_times_the_work(schema_of):
    assert calls_to_lower(schema_of(500)) < 13 * calls_to_lower(schema_of(50))


@pytest.mark.parametrize("keyword", ["minItems", "maxItems", "minLength", "maxLength", "maxProperties"])
def test_a_large_count_costs_no_more_than_a_small_one(keyword):
    assert len(Lowered({keyword: 10**12}).grammar.nodes) == len(Lowered({keyword: 5}).grammar.nodes)


def chain(length, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {"type": "null"}}}


def test_a_chain_of_references_is_served_up_to_the_limit():
    assert Lowered(chain(MAX_COMPOSITION_DEPTH - 2, lambda ref: {"allOf": [True], **ref})).accepts(None)
    error = refusal(chain(10_000, lambda ref: ref))
    assert error.code == "constraint_too_large" and "'$ref' at /$defs/" in error.message


def test_a_chain_of_references_through_items_is_served():
    lowered = Lowered(chain(600, lambda ref: {"type": "array", "items": ref}))
    assert lowered.accepts([[[]]]) and not lowered.accepts([[None]])


def test_nested_one_of_needs_no_check():
    schema = {"type": "boolean"}
    for _ in range(30):
        schema = {"oneOf": [{"type": "string"}, {"type": "array", "items": schema}]}
    lowered = Lowered(schema)
    assert lowered.accepts([["a"]]) and not lowered.accepts([[True]]) and not lowered.notes


def test_size_and_depth():
    assert refusal({"title": "x" * MAX_SCHEMA_BYTES}).code == "constraint_too_large"
    assert (
        refusal('{"items":' * (MAX_NESTING + 2) + "{}" + "}" * (MAX_NESTING + 2)).code
        == "constraint_too_large"
    )


def test_dynamic_anchors_may_combine_in_only_so_many_ways():
    def step(number):
        onward = {"$ref": f"{number + 1}"}
        detours = [{"$id": f"{number}{side}", "$dynamicAnchor": f"n{number}", **onward} for side in "ab"]
        return {"$id": f"{number}", "prefixItems": detours}

    steps = {f"{number}": step(number) for number in range(20)} | {"last": {"$id": "20"}}
    error = refusal({"$id": "https://a.example/", "$ref": "0", "$defs": steps})
    assert error.code == "constraint_too_complex" and "dynamic anchors" in error.message


def test_a_very_long_enum_is_exact_and_has_few_parts():
    names = [f"k{n * n}" for n in range(MAX_MASKED_TEXTS + 1)]
    schema = {"type": "array", "items": {"enum": [*names, "", "é\n", None]}, "minItems": 3}
    lowered = Lowered(schema)
    assert lowered.accepts(["k1", "k16", "k169", "", "é\n", None]) and len(lowered.grammar.nodes) < 50
    assert not any(lowered.accepts(["k1", "k1", wrong]) for wrong in ("k", "k17", "k2", "é", "null"))
    loaded = LoadedConstraint.unpack(compile_constraint(Schema(json.dumps(schema)), BYTES), BYTES)
    for budget in range(10, 60, 10):
        assert is_valid(walk(Guide(loaded, budget), BYTES, at_random(BYTES, budget), budget).text, schema)
