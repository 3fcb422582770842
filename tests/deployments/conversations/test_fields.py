"""`fields`, from a model whose chances are known."""

import json

import pytest
from pytest import approx

from grammar_cache.model_families import FAMILIES
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.call_examples import ARGUMENTS, EXAMPLES
from tests.deployments.conversations.test_call_formats import NOTATIONS, TOOLS, call_text
from tests.deployments.conversations.tools import CLOSE, tool

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}


def holding(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


def said(text):
    return [{"role": "user", "content": text}]


@pytest.fixture
def ask(stage):
    """The content and the fields by pointer, once the stream and a plain request have given the same."""

    def ask(script, speaker=None, **body):
        speaker = speaker or stage("bare")
        whole, chunks = speaker.run(script, fields=True, **body)
        [choice], last = whole["choices"], chunks[-1]["choices"][0]
        assert last["fields"] == last["delta"]["fields"] == choice["fields"]
        [plain] = speaker.run(script, **body)[0]["choices"]
        assert (plain["message"]["content"], "fields" in plain) == (choice["message"]["content"], False)
        assert all(0 <= each["confidence"] <= 1 for each in choice["fields"])
        ask.absent = {each["pointer"]: each for each in choice["fields"] if each.get("absent")}
        present = {each["pointer"]: each for each in choice["fields"] if not each.get("absent")}
        return choice["message"]["content"], present

    return ask


def test_each_leaf_has_an_entry(ask):
    text = '{"a/b": [1.5, {"~": null}, [], "x\\"]"], "": {}, "c": [[true]]}'
    _, fields = ask(text, guided_json={"additionalProperties": True})
    assert list(fields) == ["/a~1b/0", "/a~1b/1/~0", "/a~1b/2", "/a~1b/3", "/", "/c/0/0"]
    assert {(each["origin"], round(each["confidence"], 2)) for each in fields.values()} == {("model", 1)}


@pytest.mark.parametrize(
    ("schema", "chances", "confidence", "origin"),
    [
        (TEXT, {'{"a": "cat"}': 0.7, '{"a": "cow"}': 0.2, '{"a": "cats"}': 0.1}, 0.7 * (7 / 8) ** 4, "model"),
        (TEXT, {'{"a": "cat"}': 0.5, '{"a":"cat"}': 0.3, '{ "a": "cat" }': 0.2}, 1, "model"),
        (TEXT, {'{"a": "cat"}': 0.6, '{"a": "cat", "b": 1}': 0.4}, 1, "model"),
        (TEXT, {'{"a": "é"}': 0.6, '{"a": "\\u00e9"}': 0.4}, 1, "model"),
        (TEXT, {'{"a": "cat"}': 0.2, '{"b": "cat"}': 0.8}, 1, "model"),
        (TEXT, {'{"a": "cat"}': 0.2, '{"a": null}': 0.8}, 0.2, "overruled"),
        (TEXT, {'{"a": "12"}': 0.2, '{"a": 12}': 0.8}, 1, "model"),
        (NUMBER, {'{"a": 1.5}': 0.6, '{"a": 1.50}': 0.4}, 1, "model"),
        (NUMBER, {'{"a": 2.0}': 0.6, '{"a": 2}': 0.4}, 1, "model"),
        (NUMBER, {'{"a": 12}': 0.6, '{"a": 120}': 0.3, '{"a": 1}': 0.1}, 0.6 * (6 / 9) ** 4, "model"),
        (WHOLE, {'{"a": 12}': 0.1, '{"a": 12.4}': 0.9}, 0.1**5, "overruled"),
        ({"type": "boolean"}, {'{"a": true}': 0.3, '{"a": True}': 0.5, '{"a": false}': 0.2}, 0.8, "model"),
        ({"enum": ["billing", "other"]}, {'{"a": "billing"}': 0.1, '{"a": "refund"}': 0.9}, 0.1, "overruled"),
        ({"enum": ["billing", "other"]}, {'{"a": "billing"}': 0.1, '{"a": "bill"}': 0.9}, 1, "model"),
        ({"const": "billing"}, {'{"a": "refund"}': 1}, 1, "forced"),
        ({"const": 7}, {'{"a": 12}': 1}, 1, "forced"),
        ({"minimum": 7, "maximum": 7, **WHOLE}, {'{"a": 12}': 1}, 1, "forced"),
    ],
)
def test_confidence_is_the_free_models_chance_of_the_value(ask, schema, chances, confidence, origin):
    """The chance of ending an open value where it ends counts five times."""
    [field] = ask(chances, guided_json=holding(schema))[1].values()
    assert (field["confidence"], field["origin"]) == (approx(confidence, abs=0.01), origin)


def test_an_item_is_doubted_if_the_array_might_have_ended_before_it(ask):
    chances = {'[{"a": 1}, {"a": 2}, {"a": 3}]': 0.5, '[{"a": 1}, {"a": 2}]': 0.3, '[{"a": 1}]': 0.2}
    _, fields = ask(chances, guided_json={"type": "array", "items": holding(WHOLE)})
    assert [each["confidence"] for each in fields.values()] == approx([1, 0.8, 0.5], abs=0.01)


def test_all_under_a_key_is_doubted_if_the_model_wanted_one_that_is_barred(ask):
    schema = {"type": "object", "properties": {"a": {"type": "array"}, "b": TEXT, "c": TEXT}}
    chances = {'{"a": [1, 2], "b": "x"}': 0.3, '{"c": "x"}': 0.1, '{"z": 1}': 0.6}
    fields = ask(chances, guided_json=schema)[1]
    assert [each["confidence"] for each in fields.values()] == approx([0.4, 0.4, 1], abs=0.01)


def doubts(entries):
    return {pointer: round(each["confidence"], 2) for pointer, each in entries.items()}


def test_the_end_of_a_list_is_doubted_if_the_model_might_have_gone_on(ask):
    chances = {
        "[[1, 2], [3]]": 0.4,
        "[[1, 2, 5], [3]]": 0.1,
        "[[1, 25], [3]]": 0.25,
        "[[1, 2], [3], []]": 0.25,
    }
    ask(chances, guided_json={"type": "array"})
    assert doubts(ask.absent) == {"/0/-": 0.9, "/1/-": 1, "/-": 0.62}
    ask('["a", "b"]', guided_json={"type": "array", "maxItems": 1})
    assert doubts(ask.absent) == {"/-": 0}


@pytest.mark.parametrize("key_order", ["required", "schema"])
def test_a_key_that_was_left_out_is_doubted_if_the_model_might_have_written_it(ask, key_order):
    schema = {"type": "object", "properties": {"a": TEXT, "b": TEXT, "c": TEXT}}
    chances = {'{"b": "x"}': 0.6, '{"a": "x", "b": "x"}': 0.25, '{"b": "x", "c": "x"}': 0.15}
    ask(chances, structured_outputs={"json": schema, "key_order": key_order})
    assert doubts(ask.absent) == {"/a": 0.6, "/c": 0.8}


def test_absent_keys_are_those_of_their_own_object_and_branch(ask):
    branches = [
        {"type": "object", "properties": {"kind": {"const": name}, name: TEXT}, "required": ["kind"]}
        for name in ("cat", "dog")
    ]
    pet = {"oneOf": branches, "discriminator": {"propertyName": "kind"}}
    schema = {
        "properties": {
            "pet": pet,
            "box": {"properties": {"a/b": TEXT}},
            "open": {"type": "object"},
            "z": TEXT,
        }
    }
    ask(
        {
            '{"pet": {"kind": "dog"}, "box": {}, "open": {}}': 0.7,
            '{"pet": {"kind": "dog"}, "box": {"a/b": ""}}': 0.3,
        },
        guided_json=schema,
    )
    assert doubts(ask.absent) == {"/pet/dog": 1, "/box/a~1b": 0.7, "/z": 1}


@pytest.mark.parametrize("family", ["hermes", *NOTATIONS])
def test_an_argument_that_was_left_out_in_every_notation(ask, stage, family):
    properties = {"a": {"properties": {"x": WHOLE, "y": WHOLE}, "type": "object"}, "b": TEXT}
    script = {call_text(family, {"a": {"x": 1}}): 0.7, call_text(family, {"a": {"x": 1}, "b": "z"}): 0.3}
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    ask(script, speaker, tools=[tool("book", {"type": "object", "properties": properties})])
    assert doubts(ask.absent) == {"/a/y": 1, "/b": 0.7}


def test_a_number_that_ends_at_a_thousands_comma_is_doubted(ask):
    schema = {"properties": {"a": WHOLE, "b": WHOLE}, "required": ["a", "b"]}
    content, fields = ask({'{"a": 1,250, "b": 2}': 0.4, '{"a": 1, "b": 2}': 0.6}, guided_json=schema)
    assert (json.loads(content)["a"], fields["/a"]["confidence"]) == (1, approx(0.6, abs=0.01))


@pytest.mark.parametrize(
    ("schema", "chances"),
    [
        ({"enum": ["bill", "billing", "other"]}, {"bill": 0.2, "billing": 0.7, "other": 0.1}),
        ({"enum": ["pay_now", "pay_never", None]}, {"pay_never": 0.5, None: 0.3, "pay_now": 0.2}),
        ({"enum": [1, 12, 2]}, {12: 0.6, 1: 0.3, 2: 0.1}),
        ({"type": ["boolean", "null"]}, {False: 0.6, True: 0.3, None: 0.1}),
    ],
)
def test_alternatives_are_whole_values_the_likeliest_first(ask, schema, chances):
    script = {json.dumps({"a": value}): chance / 2 for value, chance in chances.items()} | {'{"a": 99}': 0.01}
    [field] = ask(script, guided_json=holding(schema))[1].values()
    ranked = sorted(chances.items(), key=lambda pair: -pair[1])
    assert field["alternatives"] == [{"value": v, "probability": approx(p, abs=1e-3)} for v, p in ranked]


@pytest.mark.parametrize(
    "schema",
    [
        TEXT,
        {"minimum": 1, "maximum": 3, **WHOLE},
        {"pattern": "^[12]+$", **TEXT},
        {"type": ["string", "null"]},
    ],
)
def test_open_values_have_no_alternatives(ask, schema):
    assert "alternatives" not in ask('{"a": "1"}', guided_json=holding(schema))[1]["/a"]


def test_a_union_names_its_branches_and_an_array_what_is_left(ask):
    branches = [{"properties": {"a": {"const": name}}, "type": "object"} for name in ("cat", "dog")]
    _, fields = ask('{"a": "dog"}', guided_json={"oneOf": branches, "discriminator": {"propertyName": "a"}})
    assert [each["value"] for each in fields["/a"]["alternatives"]] == ["dog", "cat"]
    _, fields = ask('["x", "z"]', guided_json={"items": {"enum": [*"xyz"]}, "uniqueItems": True})
    assert [[each["value"] for each in field["alternatives"]][1:] for field in fields.values()][1] == ["y"]


def test_a_regex_or_a_choice_is_one_field(ask):
    chances = {"no": 0.2, "not yet": 0.5, "yes": 0.1, "maybe": 0.2}
    [field] = ask(chances, guided_choice=["yes", "no", "not yet"], messages=said("Not yet."))[1].values()
    assert (field["pointer"], field["confidence"]) == ("", approx(0.5, abs=0.01))
    assert [each["probability"] for each in field["alternatives"]] == approx([5 / 8, 2 / 8, 1 / 8], abs=1e-3)
    assert field["source"] == {"message": 0, "start": 0, "end": 7, "text": "Not yet"}
    assert ask({"12": 0.7, "123": 0.3}, guided_regex=r"\d+")[1][""]["confidence"] == approx(0.7**5, abs=0.01)
    assert ask("x", guided_regex="abc")[1][""]["origin"] == "forced"


def test_only_what_was_closed_early_is_marked(ask):
    schema = {"properties": {"a": TEXT, "b": {"type": "array", "items": TEXT}}, "required": ["a", "b"]}
    script = '{"a": "x", "b": ["y", "' + "the quick brown fox jumps over a lazy dog" + '", "z"]}'
    _, fields = ask(script, guided_json=schema, max_tokens=40, **CLOSE)
    assert [fields[pointer]["origin"] for pointer in ("/a", "/b/0", "/b/1")] == [
        "model",
        "model",
        "closed_early",
    ]
    assert fields["/b/1"]["confidence"] < 0.01
    for script in (json.dumps(list(range(50))), json.dumps(["again"] * 50)):
        content, fields = ask(
            script, guided_json={"type": "array"}, max_tokens=41 if "0" in script else 300, **CLOSE
        )
        assert len(fields) == len(json.loads(content)) + 1
        assert (fields["/0"]["origin"], fields[""]["origin"]) == ("model", "closed_early")


def test_a_value_that_was_emptied_inside_one_token_is_marked(ask, stage):
    speaker, script = stage("bare", words=('":"', '":"","')), '{"a":"INV-20931","b":"Acme Ltd","c":1}'
    schema = {"properties": {"a": TEXT, "b": TEXT, "c": WHOLE}, "required": [*"abc"], "type": "object"}
    speaker.plan(guided_json=schema)
    content, fields = ask(script, speaker, guided_json=schema, max_tokens=speaker.verdict.min_budget, **CLOSE)
    assert content.startswith('{"a":"","b":"",')
    for pointer in ("/a", "/b"):
        assert (fields[pointer]["origin"], fields[pointer]["confidence"]) == (
            "closed_early",
            approx(0, abs=0.01),
        )


def test_a_substituted_value_is_marked(ask):
    schema = {
        "properties": {"a": {"format": "time", **TEXT}, "b": TEXT},
        "required": ["a", "b"],
    }
    assert (
        ask('{"a": "23:59:60Z", "b": "x"}', guided_json=schema, **CLOSE)[1]["/a"]["origin"] == "substituted"
    )


@pytest.mark.parametrize("cut", range(1, 26))
def test_a_truncated_answer_has_its_whole_values(ask, cut):
    text = '{"a": "x,y", "b": [12, true]}'
    _, fields = ask(
        text, guided_json={"additionalProperties": True}, max_tokens=cut, on_max_tokens="truncate"
    )
    assert list(fields) == ["/a", "/b/0"][: (cut >= 11) + (cut >= 22)]


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ('"Oban"', (2, "Oban")),
        ('"OBAN pier"', (2, "Oban pier")),
        ('"ban"', None),
        ('"Vigo"', (0, "Vigo")),
        ("1250.5", (2, "1,250.50")),
        ("25", None),
        ("-3", (2, "-3")),
        ('"東京"', (2, "東京")),
    ],
)
def test_a_source_is_in_code_points(ask, value, found):
    texts = ["Oban or Vigo?", "Obanite", "🚢 İ 東京都から to Oban pier, 1,250.50 at -3"]
    messages = [
        {"role": role, "content": text} for role, text in zip(("system", "user", "user"), texts, strict=True)
    ]
    source = ask(value, guided_json={"type": ["string", "number"]}, messages=messages)[1][""].get("source")
    assert (
        source and (source["message"], texts[source["message"]][source["start"] : source["end"]])
    ) == found


def test_equal_values_take_their_places_in_turn(ask):
    _, fields = ask('["b", "a", 2, 2]', guided_json={"type": "array"}, messages=said("a b a 2 2"))
    assert [each["source"]["start"] for each in fields.values()] == [2, 4, 6, 8]


@pytest.mark.parametrize("family", EXAMPLES)
def test_calls_in_every_format(ask, stage, family):
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    _, fields = ask(
        EXAMPLES[family], speaker, tools=TOOLS, messages=said(f"At {ARGUMENTS['harbour']}, for 12")
    )
    assert set(fields) == {"/harbour", "/berth", "/days", "/tidal", "/crew/0/name"}
    assert {(f["call"], f["origin"], round(f["confidence"], 2)) for f in fields.values()} == {(0, "model", 1)}
    assert [each["value"] for each in fields["/tidal"]["alternatives"]] == [True, False]
    assert fields["/harbour"]["source"]["text"] == ARGUMENTS["harbour"]


@pytest.mark.parametrize("family", ["hermes", *NOTATIONS])
def test_doubt_falls_on_the_right_argument_in_every_notation(ask, stage, family):
    properties = {"a": TEXT, "b": {"enum": ["in", "inner", None]}, "c": WHOLE, "d": {"type": "array"}}
    base = {"a": "x", "b": "inner", "c": 12, "d": [3, "y"]}
    changes = [({}, 0.5), ({"a": "xy"}, 0.2), ({"b": "in"}, 0.1), ({"c": 1}, 0.1), ({"d": [3, "z"]}, 0.1)]
    script = {call_text(family, base | change): chance for change, chance in changes}
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    _, fields = ask(script, speaker, tools=[tool("book", {"type": "object", "properties": properties})])
    assert [each["confidence"] for each in fields.values()] == approx(
        [0.8**5, 7 / 8, 6 / 7, 1, 5 / 6], abs=0.01
    )
    assert [each["value"] for each in fields["/b"]["alternatives"]][:2] == ["inner", "in"]


@pytest.mark.parametrize("family", ["hermes", *NOTATIONS])
def test_a_rambling_model_gets_an_entry_for_each_argument(stage, family):
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    for seed in range(6):
        body = {"tools": TOOLS[:1], "tool_choice": "required", "max_tokens": 200, "fields": True, **CLOSE}
        [choice] = speaker.run(seed, **body)[0]["choices"]
        for index, call in enumerate(choice["message"]["tool_calls"]):
            keys = {
                each["pointer"].split("/")[1]
                for each in choice["fields"]
                if each["call"] == index and not each.get("absent")
            }
            assert keys == json.loads(call["function"]["arguments"]).keys()


def test_a_response_has_them_once(stage):
    whole, chunks = stage("bare").run(
        '{"a": "Oban"}', input="To Oban", guided_json=holding(TEXT), fields=True
    )
    assert [each["source"] for each in whole["fields"]] == [
        {"message": 0, "start": 3, "end": 7, "text": "Oban"}
    ]
    assert chunks[-1]["response"]["fields"] == whole["fields"]


def test_text_beside_tools_has_none_and_a_grammar_is_refused(ask):
    assert ask("Hello", tools=TOOLS) == ask("Hello", tools=TOOLS, tool_choice="none") == ("Hello", {})
    for body in ({}, {"guided_grammar": 'root ::= "a"'}):
        with pytest.raises(GramserveError, match="`fields` needs"):
            ask("a", **body)


@pytest.mark.parametrize(("zone", "confidence"), [(" UTC", 1), ("", 0.1)])
def test_an_invented_zone_shows_in_the_confidence(ask, zone, confidence):
    schema, messages = holding({"format": "date-time"}), said(f"5 March 2024, 14:30{zone}")
    field = ask('{"a": "2024-03-05T14:30:00Z"}', guided_json=schema, messages=messages)[1]["/a"]
    assert (field["confidence"], field.get("invented")) == (
        approx(confidence, 0.01),
        None if zone else ["zone"],
    )


@pytest.mark.parametrize(
    ("value", "confidence"),
    [
        ("5 Quay Street", 0.5),
        ("4 Quay Street,\nHarbour Trading Estate,\nOban", 1),
        ("4 Quay Street", 0.1),
        ("Oban", 0.1),
        ("Ola Berg", 1),
        ("Ines", 1),
        ("Leith", 1),
    ],
)
def test_a_value_with_no_source_or_with_part_of_a_phrase_is_doubted(ask, value, confidence):
    text = "Dear Ines,\nWe left Leith, Scotland, for\n4 Quay Street,\nHarbour Trading Estate,\nOban"
    text += "\nKind regards,\nOla Berg"
    _, fields = ask(json.dumps(["We left", value]), guided_json={"type": "array"}, messages=said(text))
    assert fields["/1"]["confidence"] == approx(confidence, abs=0.01)
