"""Keys in any order, held to an outside validator and to each order's rule written out plainly."""

import json
from itertools import permutations, product
from random import Random

import pytest

from benchmarks.judge import is_valid
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.endings import Endings
from grammar_cache.grammar.parser import Parser
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from tests.grammar_cache.schema.harness import BYTES

ORDERS = ["any", "required", "schema"]
DECLARED = ["b", "ab", "a", "abc"]


def parser_of(schema, order="required", closed=False):
    constraint = Schema(json.dumps(schema), disable_additional_properties=closed, key_order=order)
    return Parser(lower(constraint, BYTES).grammar)


def random_object(random):
    schema = {
        "type": "object",
        "properties": {key: random.choice([{"const": 1}] * 7 + [False]) for key in DECLARED},
        "required": random.sample(DECLARED, random.randrange(4)),
        "additionalProperties": random.choice([False, {"const": 1}]),
    }
    extras = {
        "minProperties": random.randrange(4),
        "maxProperties": random.randrange(1, 5),
        "dependentRequired": {random.choice(DECLARED): [random.choice(DECLARED)]},
    }
    return schema | dict(random.sample(sorted(extras.items()), random.randrange(4)))


def keeps_order(keys, schema, order):
    places = [DECLARED.index(key) if key in DECLARED else 9 for key in keys]
    if order == "required":
        places = [DECLARED.index(key) for key in keys if key in schema["required"]]
    return order == "any" or places == sorted(places)


@pytest.mark.parametrize(("seed", "order"), list(product(range(25), ORDERS)))
def test_an_object_is_accepted_exactly_when_it_is_valid_and_in_order(seed, order):
    schema = random_object(Random(seed))
    lists = [keys for size in range(5) for keys in permutations([*DECLARED, "x"], size)]
    lists += [("a", "a"), ("x", "x"), ("b", "ab", "b"), ("x", "b", "x"), ("x", "y", "b")]
    texts = {keys: "{" + ",".join(f'"{key}":1' for key in keys) + "}" for keys in lists}
    expected = {keys for keys in lists if keeps_order(keys, schema, order) and is_valid(texts[keys], schema)}
    try:
        parser = parser_of(schema, order)
    except ConstraintError:
        assert not expected
        return
    assert {keys for keys in lists if parser.accepts(texts[keys])} == expected, schema


@pytest.mark.parametrize(("seed", "order"), list(product(range(100, 120), ORDERS)))
def test_every_prefix_has_a_valid_ending(seed, order):
    random = Random(seed)
    while True:
        try:
            parser = parser_of(schema := random_object(random) | {"additionalProperties": False}, order)
            break
        except ConstraintError:
            continue
    endings = Endings(parser, len)
    for _ in range(8):
        position = parser.start()
        while not position.complete:
            ending = endings.text(position)
            assert is_valid(position.text + ending, schema), (schema, position.text, ending)
            assert parser.read(position, ending).complete and len(ending) <= endings.cost(position)
            following = [each for each in parser.next_characters(position).characters() if each != "\t"]
            position = parser.read(position, random.choice(following))


@pytest.mark.parametrize("order", ORDERS)
def test_a_count_is_not_made_up_by_endless_nesting(order):
    schema = {
        "type": "object",
        "properties": {"a": {"$ref": "#"}, "long_key": {"const": 1}},
        "minProperties": 1,
    }
    compiled = compile_constraint(Schema(json.dumps(schema), key_order=order), BYTES)
    loaded = LoadedConstraint.unpack(compiled, BYTES)
    for seed in range(10):
        budget = compiled.verdict.min_budget + 3 * seed
        assert is_valid(walk(Guide(loaded, budget), BYTES, at_random(BYTES, seed), budget).text, schema)


def test_the_keys_of_a_constant_follow_the_order():
    schema, swapped = {"const": [{"a": 1, "b": 2}]}, '[{"b":2,"a":1}]'
    assert [parser_of(schema, order).accepts(swapped) for order in ORDERS] == [True, False, False]


def test_drafts_guess_the_schemas_order():
    parser = parser_of({"properties": dict.fromkeys("xyz", True), "required": ["z"]}, "any", closed=True)

    def likely(text):
        return Cursor(parser, parser.start()).after(text.encode()).likely_keys()

    assert (likely('{"'), likely('{"y":1,"'), likely('{"z":1,"x":1,"')) == (['x"', 'y"'], ['z"'], ['y"'])


def animal(name, **tag):
    return {"type": "object", "properties": {name: {"type": "integer"}, "kind": tag}}


def union(keyword, **definitions):
    branches = [{"$ref": f"#/$defs/{name}"} for name in definitions]
    return {"$defs": definitions, keyword: branches, "discriminator": {"propertyName": "kind"}}


@pytest.mark.parametrize(("keyword", "order"), list(product(["oneOf", "anyOf"], ORDERS)))
def test_a_discriminator_is_always_written_and_first(keyword, order):
    schema = union(keyword, Cat=animal("lives", const="cat"), Dog=animal("fleas", enum=["dog", "pup"]))
    accepts = parser_of(schema, order, closed=True).accepts
    assert accepts('{"kind":"cat","lives":9}') and accepts('{"kind":"pup"}')
    assert not any(
        map(accepts, ['{"lives":9}', '{"lives":9,"kind":"cat"}', '{"kind":"dog","lives":9}', "{}"])
    )
    [note] = lower(Schema(json.dumps(schema)), BYTES).notes
    assert (note.pointer, note.how) == ("/discriminator", "narrowed")


def test_a_discriminator_of_any_string_names_its_branch():
    schema = union("anyOf", Cat=animal("lives", type="string"), Dog=animal("fleas", type="string"))
    schema["discriminator"]["mapping"] = {"hound": "#/$defs/Dog"}
    accepts = parser_of(schema, closed=True).accepts
    assert accepts('{"kind":"Cat","lives":9}') and accepts('{"kind":"hound","fleas":1}')
    assert not accepts('{"kind":"Cat","fleas":1}') and not accepts('{"kind":"eel"}')


def test_the_outer_of_two_discriminators_comes_first():
    def cat(colour):
        return {"type": "object", "properties": {"colour": {"const": colour}, "kind": {"const": "cat"}}}

    cats = {"oneOf": [cat("black"), cat("white")], "discriminator": {"propertyName": "colour"}}
    accepts = parser_of(union("oneOf", Cat=cats, Dog=animal("fleas", const="dog"))).accepts
    assert accepts('{"kind":"cat","colour":"white"}') and accepts('{"kind":"dog"}')
    assert not accepts('{"colour":"white","kind":"cat"}') and not accepts('{"kind":"cat"}')


def test_a_discriminator_does_not_change_what_a_negation_refuses():
    inner = union("anyOf", Cat=animal("lives", const="cat"))
    schema = {"type": "object", "$defs": inner.pop("$defs"), "not": inner}
    accepts = parser_of(schema).accepts
    assert accepts('{"kind":"eel"}') and not accepts("{}")


@pytest.mark.parametrize("order", ORDERS)
def test_a_step_follows_as_many_threads_among_many_keys_or_branches_as_among_few(order):
    def most_threads(schema, text):
        parser = parser_of(schema, order, closed=True)
        assert parser.accepts(text)
        return max(len(parser.read(parser.start(), text[:size]).threads) for size in range(len(text)))

    keys = {"properties": {f"k{n}": {"const": 1} for n in range(1000)}}
    branches = [animal(f"k{n}", const=f"t{n}") | {"required": ["kind"]} for n in range(200)]
    assert most_threads(keys, '{"k7": 1, "k993": 1}') < 8
    assert most_threads({"anyOf": branches}, '{"kind": "t77", "k77": 1}') < 8
