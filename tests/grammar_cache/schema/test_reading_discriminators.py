import json

import pytest

from grammar_cache.schema.reader import read_schema
from tests.grammar_cache.schema.harness import DRAFT_7

DEFINITIONS = {"$defs": {"Cat": {"required": ["purrs"]}, "a/Dog": {"required": ["barks"]}}}
CAT, DOG = {"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/a~1Dog"}


def mapped(**mapping):
    return {"propertyName": "kind", "mapping": mapping}


@pytest.mark.parametrize(
    ("schema", "names"),
    [
        ({"oneOf": [CAT, DOG], "discriminator": {"propertyName": "kind"}}, [["Cat"], ["a/Dog"]]),
        ({"anyOf": [CAT, {"type": "object"}, True], "discriminator": "kind"}, [["Cat"], None, None]),
        (
            {"oneOf": [CAT, DOG], "discriminator": mapped(a=CAT["$ref"], b="Cat", c={})},
            [["a", "b"], ["a/Dog"]],
        ),
        ({"$schema": DRAFT_7, "anyOf": [DOG], "oneOf": [CAT], "discriminator": "kind"}, [["Cat"]]),
        ({"oneOf": [CAT], "discriminator": "kind", "nullable": True}, [["Cat"]]),
    ],
)
def test_each_branch_gets_its_names(schema, names):
    document = read_schema(json.dumps(schema | DEFINITIONS))
    (union,) = (each for each in document.subschemas if each.discriminator)
    assert union.discriminator.key == "kind"
    assert len(union.keywords.get("oneOf") or union.keywords["anyOf"]) == len(names)
    assert [document.subschemas[each].keywords.get("enum") for each in union.discriminator.names] == names


@pytest.mark.parametrize("schema", [{"discriminator": "kind"}, {"oneOf": [True], "discriminator": {}}])
def test_elsewhere_it_is_an_annotation(schema):
    document = read_schema(json.dumps(schema))
    assert [(note.pointer, note.how) for note in document.notes] == [("/discriminator", "annotation")]
    assert not any(each.discriminator for each in document.subschemas)
