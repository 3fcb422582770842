"""A `$ref` whose key lacks its escapes leads to exactly that key, for all that follow references."""

import pytest

from deployments.dialect.sketch import sketch
from deployments.extraction.outline import Outline
from grammar_cache.schema.last_check import OriginalSchemaCheck
from gramserve.batch.shapes import shape_of
from tests.grammar_cache.schema.harness import DRAFT_7, DRAFT_2020, Lowered, as_text, refusal

BERTH = {"type": "object", "properties": {"metres": {"type": "integer"}}, "required": ["metres"]}
KEYS = [
    "List[example.org/port/quay.Berth]",
    "Pair[string,example.org/port/quay.Berth]",
    "example.org/port/quay.Berth",
    "Port.Page`1[[Port.Berth, Port, Version=1.0.0.0]]",
    "Page<Port.Berth>",
    "Port.Berth%5B%5D",
    "Berth 100%",
]


def referring_to(key, **beside):
    return {**beside, "properties": {"berth": {"$ref": f"#/$defs/{key}"}}, "$defs": {key: BERTH}}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    "root", [{}, {"$schema": DRAFT_7}, {"$schema": DRAFT_2020, "$id": "https://a.example/b"}]
)
def test_the_grammar_and_the_last_check_follow_it(key, root):
    lowered = Lowered(referring_to(key, **root))
    assert lowered.fates == {("/properties/berth/$ref", "interpreted")}
    assert isinstance(lowered.last_check, OriginalSchemaCheck)
    for metres, is_valid in [(40, True), ("long", False)]:
        value = {"berth": {"metres": metres}}
        assert lowered.accepts(value) == lowered.last_check.passes(as_text(value)) == is_valid


@pytest.mark.parametrize("key", KEYS)
def test_outlines_tables_and_sketches_follow_it(key):
    schema = referring_to(key)
    outline = Outline(schema)
    assert list(outline.root.parts["berth"].parts) == ["metres"]
    assert shape_of(schema).at("berth", "metres").kind == "number"
    assert '"metres": integer' in sketch(schema)


@pytest.mark.parametrize("key", KEYS)
def test_a_windows_rows_keep_it(key):
    window = Lowered(Outline({"items": {"$ref": f"#/$defs/{key}"}, "$defs": {key: BERTH}}).window_schema)
    assert window.accepts({"items": [{"metres": 40}]}) and not window.accepts({"items": [{}]})


@pytest.mark.parametrize(
    ("name", "definitions"),
    [("a/b", {"a/b": {"type": "string"}, "a": {"b": BERTH}}), ("a%20b", {"a%20b": False, "a b": BERTH})],
)
def test_the_specifications_reading_comes_first(name, definitions):
    schema = {"$ref": f"#/$defs/{name}", "$defs": definitions}
    lowered = Lowered(schema)
    assert lowered.accepts({"metres": 40}) and not lowered.notes
    assert shape_of(schema).kind == "object" and "metres" in sketch(schema)


def test_it_starts_from_the_nearest_id():
    inner = referring_to("a/b", **{"$id": "https://a.example/inner"})
    lowered = Lowered({"items": inner, "$defs": {"a/b": False}})
    assert lowered.accepts([{"berth": {"metres": 40}}]) and lowered.last_check.passes(
        '[{"berth": {"metres": 40}}]'
    )


@pytest.mark.parametrize("name", ["List[example.org/port/quay.berth]", "List[example.org", "quay.Berth]"])
def test_only_the_very_key_will_do(name):
    assert "leads nowhere" in refusal({"$ref": f"#/$defs/{name}", "$defs": {KEYS[0]: BERTH}}).message
