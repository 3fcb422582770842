"""A quote is copied from the request, whatever the model wants."""

import gc
import json
import random
import re
import weakref
from dataclasses import replace

import jsonschema
import pytest

from deployments.sources.finder import SourceFinder
from deployments.sources.passages import Passage
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.nodes import Excerpts
from grammar_cache.model_families import FAMILIES
from grammar_cache.quoting import binding
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.test_call_formats import NOTATIONS, call_text
from tests.deployments.conversations.tools import CLOSE, tool

QUOTE = {"type": "string", "x-quote": True}
AMOUNT, DAY = QUOTE | {"type": "number"}, QUOTE | {"format": "date"}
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
    excerpts |= {re.sub(r"\s+", " ", each) for each in excerpts}
    valid = jsonschema.Draft202012Validator(schema).is_valid
    everything = {text[start:stop] for start in range(len(text)) for stop in range(len(text) + 1)} | {"zz"}
    everything |= {re.sub(r"\s+", " ", each) for each in everything}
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
    assert all(
        each and " ".join(each.split()) in " ".join(TEXT.split()) for each in (form["long"], *form["parts"])
    )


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
        (QUOTE, {"messages": [{"role": "system", "content": "Hi"}]}, "/x-quote has no text to come from"),
        (QUOTE | {"type": ["string", "null"]}, {"messages": said(" ")}, "no text to come from"),
        (AMOUNT | {"minimum": 5000}, {}, "fits the quote at /x-quote"),
        (DAY, {}, "fits the quote at /x-quote"),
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
        ({"allOf": [AMOUNT, {"const": 1}]}, "'enum' or 'const'"),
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


def field(stage, script, schema, text):
    body = {"guided_json": schema, "messages": said(text), "fields": True}
    [choice] = stage("bare").run(script, **body)[0]["choices"]
    return choice["message"]["content"], choice["fields"][0]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        (QUOTE, "Far Isles\n  Shipping Ltd", '"Far Isles Shipping Ltd"'),
        (QUOTE, "Far Isles\r\nShipping", '"Far Isles\\nShipping"'),
        (QUOTE | {"pattern": r"^\w+ \w+$"}, "Ada\u00a0Okafor", '"Ada Okafor"'),
        (QUOTE, "Ada\u00a0Okafor", '"Ada\u00a0Okafor"'),
        (QUOTE | {"minLength": 12}, "sta\ufb00 o\ufb03ce", '"staff office"'),
        (QUOTE, "D\u2019Arcy\u2019s \u201cZoe\u0308\u201d", '"D\'Arcy\'s \\"Zo\u00eb\\""'),
        (QUOTE, "non-\nbinding inspec-\ntion", '"non-binding inspection"'),
        (QUOTE, "東京\nタワー", '"東京タワー"'),
        (AMOUNT, "1.250,50", "1250.5"),
        (AMOUNT, "(4,00)", "-4.0"),
        (AMOUNT | {"type": "integer", "multipleOf": 12}, "1 200", "1200"),
        (DAY, "18th day of April, 2001", '"2001-04-18"'),
    ],
)
def test_a_right_quote_in_another_form_is_not_doubted(stage, schema, written, value):
    content, entry = field(stage, value, schema, f"See 7: {written} here")
    assert (content, entry["origin"], entry["source"]["text"]) == (value, "model", written)
    assert entry["confidence"] > 0.85


@pytest.mark.parametrize("seed", range(10))
def test_every_quote_can_end_and_has_a_source(stage, seed):
    chance = random.Random(seed)
    pieces = [*"ab1 -\n\u00a0\u00ad\u200b\ufb01\u2019\u2011東", "e\u0301", "-\n", "\u00ad\n"]
    text = "abc " + "".join(chance.choices(pieces, k=25))
    answer(stage, 0, QUOTE | {"minLength": seed % 4, "maxLength": 5}, text)
    nodes = stage("bare").loaded.start().parser.grammar.nodes.values()
    [tree] = (node.tree for node in nodes if isinstance(node, Excerpts))
    finder, pending = SourceFinder([Passage(0, "user", text)]), list(tree.steps(0))
    while pending:
        written, branch = pending.pop()
        quote = json.loads(f'"{written}{tree.shortest_rest(branch)}"')
        assert seed % 4 <= len(quote) <= 5 and quote == quote.strip()
        assert finder.find(quote) or quote in ("-", "\u2011"), quote  # a hyphen inside a word is not sought
        assert tree.may_end(branch) == (not tree.shortest_rest(branch))
        pending += ((written + character, after) for character, after in tree.steps(branch))


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        (AMOUNT, [1250.5, 36, 36.0, -2, 3, 4, 2025]),
        (AMOUNT | {"type": "integer", "multipleOf": 9, "maximum": 100}, [36]),
        (DAY, ["2025-04-03", "2025-03-04"]),
        (DAY | {"pattern": "-04-"}, ["2025-04-03"]),
        ({"x-quote": True, "minLength": 40, "minimum": 2000}, [2025]),
    ],
)
def test_a_number_or_date_is_a_reading_of_the_text(stage, schema, allowed):
    others = [1.25, 1250, 2, 0, 3, 1250.5, "03/04/2025", "2025-03-04", "2025-03-05"]
    text = "1.250,50 for 36 at -2 on 03/04/2025"
    assert accepted(stage, schema, text, allowed + others) == set(allowed)


def test_a_number_that_is_copied_with_its_commas_keeps_its_value(stage):
    schema = {"properties": {"a": AMOUNT}, "required": ["a"]}
    assert answer(stage, '{"a": 1,250.50}', schema, "1 for 1,250.50") == {"a": 1250.5}


@pytest.mark.parametrize(("schema", "wanted"), [(AMOUNT, "99"), (DAY, '"2025-01-05"')])
def test_the_only_reading_is_doubted_if_the_model_wanted_another(stage, schema, wanted):
    _, entry = field(stage, wanted, schema, "Ref 20240302")
    assert (entry["origin"], entry["source"]["text"]) == ("overruled", "20240302")
    assert entry["confidence"] < 0.01


@pytest.mark.parametrize("family", ["hermes", *NOTATIONS])
def test_numbers_and_dates_in_calls(stage, family):
    form = {"type": "object", "properties": {"sum": AMOUNT, "day": DAY}, "required": ["sum", "day"]}
    body = {"tools": [tool("book", form)], "tool_choice": "required", "parallel_tool_calls": False}
    speaker = stage("bare", FAMILIES[family].call_markers, family)
    for wanted in ({"sum": 27.8, "day": "2025-02-03"}, {"sum": 5, "day": "2025-02-04"}):
        reply = speaker.run(call_text(family, wanted), messages=said("27,80 by 3 Feb 2025"), **body)[0]
        got = json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])
        assert got["day"] == "2025-02-03" and got["sum"] in {wanted["sum"], 3, 27.8, 2025} - {5}


def test_too_much_text_is_refused_for_its_size(stage, monkeypatch):
    patterns = {"prefixItems": [QUOTE | {"pattern": each} for each in "xyz"], "type": "array"}
    monkeypatch.setattr(binding, "MAX_WORK", 100)
    with pytest.raises(ConstraintError, match="has 200 characters, and that is too many"):
        answer(stage, 0, patterns, "a b " * 50)
    assert answer(stage, '["a"]', {"prefixItems": [QUOTE] * 9}, "a b " * 50) == ["a"]
    speaker = stage("bare")
    plan = speaker.plan(guided_json=QUOTE)
    plan.requests[0] = replace(plan.requests[0], quotable=("a b " * 10**6,))
    with pytest.raises(ConstraintError, match="has 4,000,000 characters, and the limit"):
        speaker.generate(plan, 0)


def test_the_index_is_freed_with_its_request(stage, monkeypatch):
    trees, build = [], binding._tree
    monkeypatch.setattr(binding, "_tree", lambda *args: trees.append(weakref.ref(t := build(*args))) or t)
    schema = FORM | {"properties": FORM["properties"] | {"sum": AMOUNT}}
    gc.disable()
    try:
        field(stage, 3, schema, TEXT)
        assert any(tree() for tree in trees)
        answer(stage, "1", {"type": "integer"})  # the stage keeps its last answer's constraint
        assert not any(tree() for tree in trees)
    finally:
        gc.enable()
