"""Code that walks the caller's schema reads its mistakes as the compiler does."""

import pytest

from deployments.dialect.sketch import sketch
from deployments.extraction.extracted import Extracted
from deployments.extraction.merging import merged
from deployments.extraction.outline import Outline
from gramserve.batch.shapes import shape_of
from tests.grammar_cache.schema.harness import Lowered

STRING, NULL = {"type": "string"}, {"type": "null"}
BERTH = {"type": "object", "properties": {"metres": {"type": "integer"}}}
TAGS = {"type": "array", "items": STRING, "maxItems": 2, "uniqueItems": True}
CLEAN = {
    "properties": {"port": STRING, "tags": TAGS, "berth": {"anyOf": [{"$ref": "#/$defs/berth"}, NULL]}},
    "required": ["port"],
    "$defs": {"berth": BERTH},
}


def with_property(**changed):
    return CLEAN | {"properties": CLEAN["properties"] | changed}


MISTAKES = {
    "quoted values": with_property(tags=TAGS | {"maxItems": "2", "uniqueItems": "true"}),
    "a count with a point": with_property(tags=TAGS | {"maxItems": 2.0}),
    "null keywords": with_property(tags=TAGS | {"minItems": None, "enum": None}) | {"allOf": None},
    "snake case": with_property(
        tags={"type": "ARRAY", "items": {"type": "STRING"}, "max_items": 2, "unique_items": True},
        berth={"any_of": [{"ref": "#/$defs/berth"}, {"type": "NULL"}]},
    ),
    "names of types": with_property(port="string", tags=TAGS | {"items": "str"}),
    "one required name": CLEAN | {"required": "port"},
    "a required flag": with_property(port=STRING | {"required": True}) | {"required": []},
}


@pytest.mark.parametrize("schema", MISTAKES.values(), ids=MISTAKES)
def test_an_extraction_gives_what_the_clean_schema_does(schema):
    outline = Outline(schema)
    window = {"port": "Oban", "tags": ["tar", "tar", "salt", "rope"], "berth": {"metres": 40}}
    asked = Lowered(outline.window_schema)
    assert asked.accepts(window) and not asked.accepts(window | {"berth": {"metres": "long"}})

    pointers = ["/port", *(f"/tags/{index}" for index in range(4)), "/berth/metres"]
    fields = [{"pointer": pointer, "confidence": 1.0, "origin": "model"} for pointer in pointers]
    assert merged(outline.root, [Extracted(window, fields)]).value == window | {"tags": ["tar", "salt"]}
    assert outline.root.required == {"port"} and outline.root.parts["berth"].is_nullable


@pytest.mark.parametrize("schema", MISTAKES.values(), ids=MISTAKES)
def test_the_sketch_and_the_columns_are_the_clean_schemas(schema):
    assert sketch(schema) == sketch(CLEAN)
    assert shape_of(schema) == shape_of(CLEAN)
