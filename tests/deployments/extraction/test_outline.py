import datetime

import jsonschema
import pytest
from pydantic import BaseModel, Field

from deployments.extraction.outline import ArrayNode, Node, ObjectNode, Outline
from tests.grammar_cache.schema.harness import Lowered


class Party(BaseModel):
    name: str
    parent: "Party | None" = None


class Deed(BaseModel):
    signed: datetime.date = Field(description="When")
    seller: Party | None
    buyers: list[Party] = Field(min_length=1)


def test_a_window_may_hold_nothing_but_its_rows_are_whole():
    outline = Outline(Deed.model_json_schema())
    assert [type(each) for each in outline.root.parts.values()] == [Node, ObjectNode, ArrayNode]
    assert outline.root.parts["seller"].is_nullable and outline.has_table
    nothing = outline.as_asked({})
    for value, is_valid in [
        (nothing, True),
        (nothing | {"buyers": [{"name": "A"}]}, True),
        (nothing | {"buyers": [{}]}, False),
    ]:
        assert jsonschema.Draft202012Validator(outline.window_schema).is_valid(value) == is_valid
        assert Lowered(outline.window_schema).accepts(value) == is_valid


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "number"}, {"value": 1}),
        ({"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}}, {"items": [[None]]}),
        (
            {"allOf": [{"properties": {"a": {"const": 1}}}], "properties": {"b": {"$ref": "#/allOf/0"}}},
            {"a": 1, "b": {"a": 1}},
        ),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}], "type": "object"}, {"value": {"a": 1}}),
    ],
)
def test_any_root_and_its_references_are_asked_in_an_object(schema, value):
    assert Lowered(Outline(schema).window_schema).accepts(value)
