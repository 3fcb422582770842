import pickle
from functools import reduce

import pytest

from deployments.dialect.message import Message
from deployments.wire.body import MAX_NESTING, MAX_TEXT_BYTES
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from grammar_cache.request_errors import GramserveError
from replicas.request import Sampling

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def refusal(kind, body):
    with pytest.raises(GramserveError) as caught:
        kind.parse(body)
    return caught.value


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels), 0)


def test_sampling_fields_reach_the_engine():
    fields = {
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "min_p": 0.1,
        "presence_penalty": 1,
        "frequency_penalty": -1,
        "repetition_penalty": 1.2,
        "logit_bias": {198: 30},
    }
    assert ChatRequest.parse(CHAT | fields).sampling == Sampling(**fields)


@pytest.mark.parametrize("fields", [{"top_p": 0}, {"temperature": 1e-300, "top_k": -1}])
def test_degenerate_sampling_is_greedy(fields):
    assert ChatRequest.parse(CHAT | fields).sampling.is_greedy


def test_both_token_limits_are_kept():
    assert ChatRequest.parse(CHAT | {"max_tokens": 5, "max_completion_tokens": 9}).token_limit == 5


def test_null_is_the_default_for_every_optional_field():
    nulls = dict.fromkeys([*ChatRequest.model_fields, "tools", "echo", "guided_jsn"])
    assert ChatRequest.parse(nulls | CHAT) == ChatRequest.parse(CHAT)


def test_harmless_fields_and_neutral_values_pass():
    harmless = {"store": True, "service_tier": "auto", "prompt_cache_retention": "24h", "trace": [1]}
    neutral = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "echo": False, "best_of": 1}
    assert ChatRequest.parse(CHAT | harmless | neutral) == ChatRequest.parse(CHAT)


def test_the_check_route_takes_a_whole_chat_request():
    body = CHAT | {"regex": "a", "max_tokens": 5, "temperature": 0, "schema_in_prompt": True, "stream": True}
    assert CheckRequest.parse(body).regex == "a"


def test_messages_are_reduced_to_plain_turns():
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "tool_calls": [], "refusal": None, "annotations": []},
        {"role": "user", "content": "c", "name": "Ann"},
    ]
    request = ChatRequest.parse(CHAT | {"messages": messages})
    assert [message.turn() for message in request.messages] == [
        Message("system", "a\nb"),
        Message("assistant", ""),
        Message("user", "c", "Ann"),
    ]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"model": 3}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hi"]}, "messages.0"),
        ({"messages": [{"role": "user"}]}, "messages.0"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages.0.role"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages.0"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages.0.tool_calls.0.id"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content.0"),
        ({"n": 33}, "n"),
        ({"n": True}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"maxTokens": 9}, "maxTokens"),
        ({"temperature": 10**400}, "temperature"),
        ({"seed": 10**30}, "seed"),
        ({"stop": ""}, "stop.0"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"logit_bias": {"-1": 1}}, "logit_bias.-1.[key]"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"stream": "yes"}, "stream"),
        ({"tools": [{"type": "function"}]}, "tools.0.function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"modalities": ["audio"]}, "modalities"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_chat_field_is_named(fields, param):
    error = refusal(ChatRequest, CHAT | fields)
    assert (error.status, error.param) == (400, param)


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [("a", ["a"]), ([1, 2], [[1, 2]]), (["a", [3]], ["a", [3]]), ([[1], [2]], [[1], [2]])],
)
def test_prompt_forms(prompt, prompts):
    assert CompletionRequest.parse({"model": "m", "prompt": prompt}).prompt == prompts


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [1, "a"]},
        {"prompt": [True]},
        {"prompt": ["a"] * 5, "n": 7},
        {"max_tokens": 0},
        {"suffix": "x"},
        {"best_of": 2},
        {"schema_in_prompt": True},
    ],
)
def test_a_bad_completion_field_is_named(fields):
    assert refusal(CompletionRequest, {"model": "m", "prompt": "a"} | fields).param == next(iter(fields))


@pytest.mark.parametrize(
    "value",
    [float("nan"), float("inf"), "\ud800", 10**5000, b"x", {(1,): 2}, nested(MAX_NESTING), nested(5000)],
    ids=["nan", "inf", "surrogate", "huge", "bytes", "key", "deep", "deeper"],
)
def test_what_json_cannot_carry_is_refused_from_a_handle_too(value):
    error = refusal(ChatRequest, CHAT | {"metadata": value})
    assert (error.status, error.code) == (400, "invalid_json")


def test_the_limits_on_a_body():
    ChatRequest.parse(CHAT | {"metadata": nested(MAX_NESTING - 1)})
    assert refusal(ChatRequest, CHAT | {"user": "x" * MAX_TEXT_BYTES}).status == 413
    assert refusal(ChatRequest, [CHAT]).status == 400


def test_the_error_survives_pickling():
    error = refusal(ChatRequest, {})
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.status, copy.body) == (400, error.body)
