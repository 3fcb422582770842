"""Where a prompt ends and an answer stops, and the trace of its tokens."""

from dataclasses import replace

import pytest

from deployments.config import ModelConfig
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from deployments.wire.completions import CompletionRequest
from grammar_cache.request_errors import GramserveError
from replicas.events import Delta
from replicas.request import Delivered
from tests.conftest import TEST_MODEL
from tests.deployments.conversations.tools import TIDE

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Once"}]


def test_a_final_message_is_left_open_or_closed(stage):
    planner = Planner(read_model_spec(ModelConfig(id=TEST_MODEL)))

    def ending(**fields):
        request = ChatRequest.parse({"messages": CHAT, "guided_json": TIDE, **fields})
        return planner.text_of(planner.chat_tokens(request, request.constraint("refuse"))).partition("Once")[
            2
        ]

    assert ending(continue_final_message=True) == ""
    assert ending(add_generation_prompt=False) == "<|im_end|>\n"
    assert ending() == "<|im_end|>\n<|im_start|>assistant\n"
    assert stage("hermes").plan(messages=CHAT, continue_final_message=True).requests[0].thinking is None


def test_an_open_message_stays_last_and_has_no_room_for_a_channel(stage):
    asked = [{"role": "user", "content": "The JSON is:"}]
    [request] = stage("hermes").plan(messages=asked, guided_json=TIDE, continue_final_message=True).requests
    prompt = stage("hermes").tokenizer.decode(request.prompt_ids)
    assert "harbour" in prompt and prompt.endswith("The JSON is:")
    with pytest.raises(GramserveError, match="cannot go on"):
        stage("harmony").plan(messages=CHAT, tools=[{"name": "tide"}], continue_final_message=True)


def test_a_prompt_that_is_too_long_is_counted_with_the_schema_that_it_asks_for(stage):
    def count(**fields):
        request = ChatRequest.parse(
            {"messages": [{"role": "user", "content": "ab" * 5000}], "guided_json": TIDE, **fields}
        )
        return len(stage("llama3").planner.chat_tokens(request, request.constraint("refuse")))

    assert count(schema_in_prompt=True) > count() == count(schema_in_prompt=False)


def test_a_prompt_is_cut_from_its_start(stage):
    llama, long = stage("llama3"), [{"role": "user", "content": "ab" * 5000}]
    whole = llama.planner.chat_tokens(ChatRequest.parse({"messages": long}), None)
    assert len(whole) > 10_000
    assert llama.plan(messages=long, truncate_prompt_tokens=50).requests[0].prompt_ids == whole[-50:]
    [fitted] = llama.plan(messages=long, truncate_prompt_tokens=-1, max_tokens=96).requests
    assert (fitted.prompt_ids, fitted.max_tokens) == (whole[-4000:], 96)
    assert llama.plan(messages=long, truncate_prompt_tokens=4096, max_tokens=96).requests == [fitted]
    echo = CompletionRequest.parse({"prompt": "abcdef", "truncate_prompt_tokens": 2, "echo": True})
    assert llama.planner.completion(echo, None).prompts[0].text == "ef"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"continue_final_message": True, "add_generation_prompt": True}, "both"),
        ({"truncate_prompt_tokens": 0}, "at least 1"),
        ({"stop_token_ids": [10**6]}, "stop_token_ids"),
    ],
)
def test_a_refusal_names_its_cause(stage, fields, cause):
    with pytest.raises(GramserveError, match=cause):
        stage("llama3").plan(**fields)


@pytest.mark.parametrize(
    ("script", "fields", "text", "is_stopped"),
    [
        ("ab;c", {}, "ab", True),
        ("a;b;c", {"min_tokens": 3}, "a;b", True),
        ("a;b;c", {"regex": "a;b(;c)?"}, "a;b", True),
        ('{"harbour": "a;b"}', {"guided_json": TIDE}, '{"harbour": "a;b"}', False),
    ],
)
def test_a_stop_token_ends_an_answer_only_where_it_is_valid(stage, script, fields, text, is_stopped):
    [semicolon] = stage("llama3").tokenizer.encode(";", add_special_tokens=False)
    [choice] = stage("llama3").run(script, stop_token_ids=[semicolon], **fields)[0]["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
    assert choice.get("stop_reason") == (semicolon if is_stopped else None)


def test_the_trace_has_each_token_once_and_goes_on_after_a_resume(stage):
    hermes, script = stage("hermes"), '<think>Hm</think>\n\n{"harbour": "Oban"}'
    plan = hermes.plan(guided_json=TIDE, token_trace=True)

    def traced(batches):
        return [
            each for batch in batches for event in batch if isinstance(event, Delta) for each in event.trace
        ]

    tokens = traced(batches := hermes.generate(plan, script))
    assert b"".join(each.token for each in tokens).decode() == script
    assert b"arbour" in b"".join(each.token for each in tokens if each.how == "forced")
    assert b"Oban" in b"".join(each.token for each in tokens if each.how == "chosen")
    for count in (3, len(batches) - 3):
        delivered = Delivered()
        for event in (event for batch in batches[:count] for event in batch):
            delivered.add(event)
        resumed = replace(plan, requests=[replace(plan.requests[0], delivered=(delivered,))])
        joined = traced([*batches[:count], *hermes.generate(resumed, script)])
        assert [each.token for each in joined] == [each.token for each in tokens]
        assert [each.step for each in joined] == sorted(each.step for each in joined)
