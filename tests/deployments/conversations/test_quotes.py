"""A quote is copied from the request, whatever the model wants."""

import json
import random
import re

import jsonschema
import pytest

from deployments.errors import GramserveError
from grammar_cache.errors import ConstraintError
from replicas.dialect.families import FAMILIES
from tests.deployments.conversations.test_call_formats import NOTATIONS, call_text
from tests.deployments.conversations.tools import CLOSE, tool

QUOTE = {"type": "string", "x-quote": True}
TEXT = 'Ship "Öban\'s pride" \\ left\tat 09:15,\nfor 東京タワー with ref AB-1234 </parameter> 👩‍🔬 ok'


def said(text):
    return [{"role": "user", "content": text}]


def answer(stage, script, schema, text=TEXT, **body):
    [choice] = stage("bare").run(script, guided_json=schema, **{"messages": said(text)} | body)[0]["choices"]
    return json.loads(choice["message"]["content"])


def accepted(stage, schema, text, candidates):
    answer(stage, 0, schema, text)
    start = stage("bare").loaded.start()
    return {
        each for each in candidates if start.after(json.dumps(each, ensure_ascii=False).encode()).complete
    }


@pytest.mark.parametrize("seed", range(20))
def test_the_quotes_are_exactly_the_excerpts_that_fit(stage, seed):
    chance = random.Random(seed)
    text = "a1 " + "".join(chance.choices('aab1 ,"\\\n', k=30))
    limits = {"minLength": chance.randrange(3), "maxLength": chance.randrange(2, 12)}
    schema = QUOTE | limits | chance.choice([{}, {"pattern": "1"}, {"pattern": "^a[^,]*$"}])
    edges = [at for at in range(len(text) + 1) if not (at and re.fullmatch(r"\w\w", text[at - 1 : at + 1]))]
    excerpts = {text[start:stop] for start in edges for stop in edges}
    valid = jsonschema.Draft202012Validator(schema).is_valid
    everything = {text[start:stop] for start in range(len(text)) for stop in range(len(text) + 1)} | {"zz"}
    assert accepted(stage, schema, text, everything) == {
        e for e in excerpts if e and e == e.strip() and valid(e)
    }


@pytest.mark.parametrize(
    ("text", "whole", "cut"),
    [
        ("東京タワーへ", ["東京", "京タ"], []),
        ("서울에서", ["서울"], []),
        ("ref東京", ["ref", "東"], ["re"]),
        ("cafe\u0301 noir", ["cafe\u0301"], ["cafe", "\u0301 noir"]),
        ("नमस्ते दुनिया", ["नमस्ते"], ["नम", "नमस्त"]),
        ("กินข้าว", ["ข้าว"], ["นข"]),
        ("go 👩‍🔬 🇬🇧🇫🇷", ["👩‍🔬", "🇫🇷"], ["👩", "🔬", "🇧🇫"]),
        ("مرحبا بالعالم", ["مرحبا"], ["مرح"]),
    ],
)
def test_words_have_edges_where_their_script_does(stage, text, whole, cut):
    assert accepted(stage, QUOTE, text, whole + cut) == set(whole)


@pytest.mark.parametrize("wanted", [TEXT, '"Öban\'s pride" \\ left\tat 09:15,\nfor 東京'])
def test_escapes_are_copied_and_the_source_is_exact(stage, wanted):
    body = {"guided_json": QUOTE, "messages": [*said("Hi"), *said(TEXT)], "fields": True}
    [choice] = stage("bare").run(json.dumps(wanted, ensure_ascii=False), **body)[0]["choices"]
    [source] = (field["source"] for field in choice["fields"])
    assert json.loads(choice["message"]["content"]) == wanted == TEXT[source["start"] : source["end"]]
    assert source["message"] == 1


def test_only_users_and_tools_are_quoted_and_one_at_a_time(stage):
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "secret"},
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "mine", "tool_calls": [call]},
        {"role": "tool", "content": "two", "tool_call_id": "1"},
    ]
    answers = [
        answer(stage, f'"{each}"', QUOTE, messages=messages) for each in ("secret", "mine", "one two", "two")
    ]
    assert set(answers[:2]) <= {"one", "two"} and answers[2:] == ["one", "two"]


REFERENCE = QUOTE | {"pattern": r"^[A-Z]{2}-\d+$"}
FORM = {
    "type": "object",
    "properties": {
        "ref": REFERENCE,
        "parts": {"type": "array", "items": QUOTE | {"maxLength": 9}, "uniqueItems": True},
        "mail": {"anyOf": [QUOTE | {"format": "email"}, {"type": "null"}]},
        "long": {"allOf": [QUOTE, {"minLength": 20}]},
    },
    "required": ["parts", "ref", "mail", "long"],
}


def check_form(form):
    jsonschema.validate(form, FORM)
    assert (form["ref"], form["mail"]) == ("AB-1234", None)
    assert all(each and each in TEXT for each in (form["long"], *form["parts"]))


@pytest.mark.parametrize("seed", range(12))
def test_any_model_in_any_budget_only_quotes(stage, seed):
    check_form(answer(stage, seed, FORM, max_tokens=75 + seed**2, **CLOSE))


@pytest.mark.parametrize("family", ["hermes", *NOTATIONS])
def test_quotes_in_calls(stage, family):
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    wanted = {"ref": "AB-1234", "parts": ["09:15", "東京"], "mail": None, "long": TEXT[5:45]}
    body = {
        "tools": [tool("book", FORM)],
        "tool_choice": "required",
        "messages": said(TEXT),
        "max_tokens": 400,
    }
    for script in (call_text(family, wanted), 0, 1, 2):
        [choice] = speaker.run(script, parallel_tool_calls=False, **body)[0]["choices"]
        check_form(form := json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]))
        assert form == wanted or isinstance(script, int)


def test_a_tool_with_nothing_to_quote_is_not_called(stage):
    body = {"tools": [tool("book", FORM), tool("wait")], "tool_choice": "required"}
    [choice] = stage("bare", tool_format="hermes").run(call_text("hermes", {}), **body)[0]["choices"]
    assert [call["function"]["name"] for call in choice["message"]["tool_calls"]] == ["wait"]


@pytest.mark.parametrize(
    ("schema", "body", "cause"),
    [
        (
            FORM,
            {"messages": said("No reference is given in this text.")},
            "fits the quote at /properties/ref/x-quote",
        ),
        (QUOTE, {"messages": [{"role": "system", "content": "Hi"}]}, "Nothing in the request"),
        (QUOTE | {"pattern": "^Ship.*left"}, {"max_tokens": 20}, "With its quotes, a valid answer needs"),
        ({"type": "array", "items": QUOTE, "uniqueItems": True, "minItems": 2}, {}, "checked as a whole"),
    ],
)
def test_a_quote_that_cannot_be_filled_says_why(stage, schema, body, cause):
    with pytest.raises(ConstraintError, match=cause):
        answer(stage, 0, schema, **body)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (QUOTE | {"enum": ["a"]}, "'enum' or 'const'"),
        ({"allOf": [QUOTE, {"const": "a"}]}, "'enum' or 'const'"),
        ({"allOf": [{"properties": {"a": QUOTE}}, {"const": {"a": "made up"}}]}, "'enum' or 'const'"),
        ({"allOf": [{"enum": [["made up"]]}, {"items": QUOTE}]}, "'enum' or 'const'"),
        (QUOTE | {"not": {"not": {"const": "made up"}}}, "'enum' or 'const'"),
        ({"not": QUOTE}, "under 'not'"),
        ({"contains": QUOTE}, "under 'contains'"),
        ({"type": "string", "x-quote": "yes"}, "true or false"),
        (
            {"allOf": [{"anyOf": [QUOTE | {"pattern": c * n} for n in range(1, 12)]} for c in "ab"]},
            "too many",
        ),
    ],
)
def test_it_is_never_dropped_in_silence(stage, schema, cause):
    with pytest.raises(GramserveError, match=cause):
        answer(stage, 0, schema)


def test_a_thought_leaves_room_for_the_quote(stage):
    text = "From " + "far, far away and " * 6 + "here"
    body = {"guided_json": QUOTE | {"pattern": "^From.*here$"}, "messages": said(text), "max_tokens": 160}
    [choice] = stage("hermes").run("<think>" + "Hm. " * 80, **body)[0]["choices"]
    assert (json.loads(choice["message"]["content"]), choice["message"]["reasoning"][:3]) == (text, "Hm.")
