"""A word that was meant to constrain the answer is refused, and a word of the author's own is not."""

import datetime

import pytest
from pydantic import UUID4, BaseModel, Field

from tests.grammar_cache.schema.harness import DRAFT_4, DRAFT_7, DRAFT_2020, Lowered, refusal

STRING = {"type": "string"}
NAMED = {"properties": {"name": STRING}}

MISSPELT = [
    ({**STRING, "maxlength": 3}, "maxLength"),
    ({**STRING, "minLenght": 3}, "minLength"),
    ({"maximun": 3}, "maximum"),
    ({"inclusiveMaximum": 3}, "maximum"),
    ({**NAMED, "requried": ["name"]}, "required"),
    ({**NAMED, "additonalPropeties": False}, "additionalProperties"),
    ({"tpye": "string"}, "type"),
    ({"Type": "str"}, "type"),
    ({"enun": ["a"]}, "enum"),
    ({"oneof": [STRING]}, "oneOf"),
    ({"type": "array", "item": STRING}, "items"),
    ({"type": "array", "unique": True}, "uniqueItems"),
    ({**STRING, "regex": "a+"}, "pattern"),
    ({**STRING, "format": "datetime"}, "date-time"),
]


@pytest.mark.parametrize("root", [{}, {"$schema": DRAFT_2020}])
@pytest.mark.parametrize(("schema", "meant"), MISSPELT)
def test_a_near_miss_is_refused_with_the_right_word(schema, meant, root):
    message = refusal({**root, "properties": {"a": schema}}).message
    assert f" at /properties/a/{list(schema)[-1]} " in message and f" '{meant}'" in message


@pytest.mark.parametrize("root", [{"$schema": DRAFT_4}, {"$schema": DRAFT_7}, {"definitions": {}}])
def test_a_legacy_schema_gets_a_note_unless_the_keyword_is_ours(root):
    [note] = Lowered({**root, **STRING, "maxlength": 1}).notes
    assert (note.how, "'maxLength'" in note.detail) == ("annotation", True)
    assert "Write 'x-quote'" in refusal({**root, **STRING, "x_quote": True}).message


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        ({"city": "string"}, "/city"),
        ({"city": "Paris", "rooms": 3}, "/city"),
        ({"title": "string"}, "/title"),
        ({"$schema": DRAFT_7, "city": "string"}, "/city"),
        ({"type": "object", "city": STRING, "required": ["city"]}, "/city"),
        ({"items": {"city": "string", "rooms": "int"}}, "/items/city"),
        ({"items": {"type": "object", "city": "string"}}, "/items/city"),
        ({"total": "number", "items": [{"name": "string"}]}, "/total"),
    ],
)
def test_keys_outside_properties_are_refused(schema, pointer):
    message = refusal(schema).message
    assert f" at {pointer} " in message and "under 'properties'" in message


@pytest.mark.parametrize(
    "own",
    [
        {"_format": "date", "x-enum": ["a"], "@type": "string"},
        {"count": 3, "types": {"a": 1}, "example": "a", "propertyOrdering": []},
        {"maxlength": 1, "maxLength": 9},
        {"min": 1},
    ],
)
def test_a_word_of_ones_own_stays_an_annotation(own):
    lowered = Lowered({**STRING, **own})
    assert lowered.accepts("word") and {how for _, how in lowered.fates} == {"annotation"}


def test_pydantics_own_words_and_properties_of_any_name_pass():
    class Order(BaseModel):
        maxlength: UUID4
        tpye: datetime.date = Field(ge=datetime.date(2020, 1, 1))

    order = {"maxlength": "6f1c2d3e-0a1b-4c2d-8e3f-0123456789ab", "tpye": "2021-02-03"}
    assert Lowered(Order.model_json_schema()).accepts(order)


def test_a_colon_inside_the_quotes_is_a_slip():
    lowered = Lowered({"type:": "string"})
    assert (lowered.accepts("a"), lowered.accepts(1), lowered.last_check.passes("1")) == (True, False, False)


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        ({**NAMED, "required": ["nmae"]}, "/required"),
        ({"properties": {"name": {"properties": {"Name": STRING}}}, "required": ["Name"]}, "/required"),
        ({"allOf": [NAMED, {"required": ["names"]}]}, "/allOf/1/required"),
        ({**NAMED, "required": ["name", "name2"]}, None),
        ({**NAMED, "required": ["age"]}, None),
        ({"properties": {"names": STRING}, "allOf": [NAMED], "required": ["name"]}, None),
    ],
)
def test_a_required_name_that_is_near_a_property_gets_a_note(schema, pointer):
    notes = [(note.pointer, note.detail.endswith("Did you mean 'name'?")) for note in Lowered(schema).notes]
    assert notes == ([(pointer, True)] if pointer else [])
