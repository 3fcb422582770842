import json
import re
from enum import StrEnum

import jsonschema
import pytest
from pydantic import BaseModel

from tests.e2e.bodies import WEATHER, chat


class Sky(StrEnum):
    CLEAR = "clear"
    STORMY = "stormy"


class Weather(BaseModel):
    sky: Sky
    windy: bool


def answer(http, body):
    reply = http.post("/v1/chat/completions", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]


def test_parse_returns_a_pydantic_model(client):
    [choice] = client.chat.completions.parse(**chat(), response_format=Weather).choices
    assert isinstance(choice.message.parsed.sky, Sky)
    assert (choice.finish_reason, choice.constraint_status) == ("stop", "satisfied")


def test_a_stream_adds_up_to_the_whole_answer(client):
    body = chat(extra_body={"guided_json": WEATHER}, n=2, logprobs=True, top_logprobs=2)
    whole = client.chat.completions.create(**body)
    with client.chat.completions.stream(**body, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()

    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert len(whole.choices) == 2
    for ours, theirs in zip(streamed.choices, whole.choices, strict=True):
        jsonschema.validate(json.loads(ours.message.content), WEATHER)
        assert ours.message.content == theirs.message.content
        assert ours.message.constraint_status == "satisfied"
        assert "".join(token.token for token in ours.logprobs.content) == ours.message.content


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"guided_regex": "[a-f]{3}-[0-9]{2}"}, "[a-f]{3}-[0-9]{2}"),
        ({"structured_outputs": {"choice": ["naïve ⚓", "🌩 (yes)"]}}, r"naïve ⚓|🌩 \(yes\)"),
        ({"ebnf": 'root ::= "go " ("north" | "south")'}, "go (north|south)"),
        (
            {"guided_json": WEATHER, "structured_outputs": {"disable_any_whitespace": True}},
            r'\{"sky": ?"\w+", ?"windy": ?\w+\}',
        ),
    ],
)
def test_each_kind_of_constraint(http, constraint, pattern):
    assert re.fullmatch(pattern, answer(http, chat(**constraint))["message"]["content"])


def test_a_model_that_loves_newlines_still_ends(http, vocabulary):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    bias = {vocabulary.tokens.index(b"\n"): 30}
    choice = answer(http, chat(guided_json=schema, logit_bias=bias, max_tokens=100))
    assert choice["finish_reason"] == "stop"
    jsonschema.validate(json.loads(choice["message"]["content"]), schema)


def test_endless_digits_end_long_before_the_budget(http):
    body = chat("Write one seventh with every decimal place.", guided_json={"type": "number"}, max_tokens=300)
    reply = http.post("/v1/chat/completions", json=body | {"on_max_tokens": "close"}).json()
    assert reply["usage"]["completion_tokens"] < 120
    assert isinstance(json.loads(reply["choices"][0]["message"]["content"]), int | float)


@pytest.mark.parametrize(
    ("prompt", "schema"),
    [
        (
            "Repeat: [4, 4]",
            {"type": "array", "items": {"type": "integer"}, "minItems": 2, "uniqueItems": True},
        ),
        ("Repeat: 25", {"type": "integer", "multipleOf": 12}),
    ],
)
def test_a_checked_keyword_holds_against_the_prompt(http, prompt, schema):
    choice = answer(http, chat(prompt, guided_json=schema, max_tokens=40))
    jsonschema.validate(json.loads(choice["message"]["content"]), schema)


def test_a_seed_repeats_an_answer(http):
    one, again, other = (answer(http, chat(temperature=2, max_tokens=8, seed=seed)) for seed in (1, 1, 2))
    assert one == again != other


def test_completions_number_their_choices_prompt_by_prompt(client):
    body = {"model": "smol", "prompt": ["1, 2, 3,", "a, b, c,"], "n": 2, "temperature": 0, "max_tokens": 2}
    whole = client.completions.create(**body)
    streamed = [""] * 4
    for chunk in client.completions.create(**body, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text

    assert [choice.text for choice in whole.choices] == streamed == [" 4", " 4", " d,", " d,"]
    assert whole.usage.completion_tokens == chunk.usage.completion_tokens == 8


def test_check_judges_samples(http):
    samples = ['{"sky": "clear", "windy": true}', '{"sky": "green", "windy": true}']
    reply = http.post(
        "/v1/constraints/check", json={"model": "smol", "guided_json": WEATHER, "samples": samples}
    )
    assert reply.json().keys() == {"min_budget", "notes", "samples"}
    assert reply.json()["samples"] == [True, False]
