"""Fields that keep users apart or ask for a safeguard, in every API that has them."""

import pytest

from deployments.wire.chat import ChatRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.decisions import DecisionRequest
from deployments.wire.messages import MessagesRequest
from deployments.wire.responses import ResponseRequest
from grammar_cache.request_errors import GramserveError

HI = [{"role": "user", "content": "Hi"}]
BODIES = {
    ChatRequest: {"messages": HI},
    CompletionRequest: {"prompt": "Hi"},
    ResponseRequest: {"input": "Hi"},
    MessagesRequest: {"messages": HI},
    DecisionRequest: {"input": "Hi", "questions": [{"type": "predicate", "instructions": "Is it?"}]},
}


def parsed(api, **fields):
    return api.parse(BODIES[api] | fields)


@pytest.mark.parametrize("api", BODIES)
def test_each_name_of_a_user_is_a_partition_of_its_own(api):
    keys = ("cache_salt", "prompt_cache_key", "user", "user_id", "safety_identifier")
    named = [{key: name} for key in keys for name in ("ann", "bo")]
    named += [{"metadata": {"user_id": name}} for name in ("ann", "bo", 0)]
    named += [{"user": name, "prompt_cache_key": "ann"} for name in ("ann", "bo")]
    salts = [parsed(api, **fields).salt for fields in [{}, *named]]
    assert len(set(salts)) == len(salts)
    assert [parsed(api, **fields).salt for fields in named] == salts[1:]
    assert parsed(api, user="", metadata={"trace": "7"}).salt == salts[0]


def test_a_request_that_turns_caching_off_shares_with_none():
    off = {"prompt_cache_options": {"mode": "explicit"}}
    assert len({parsed(ChatRequest, **fields).salt for fields in ({}, off, off)}) == 3


@pytest.mark.parametrize(
    ("api", "fields", "param"),
    [
        (ChatRequest, {"moderation": {"model": "any"}}, "moderation"),
        (ResponseRequest, {"moderation": {"policy": {"input": {"mode": "block"}}}}, "moderation"),
        (ChatRequest, {"stream_options": {"include_obfuscation": True}}, "include_obfuscation"),
        (MessagesRequest, {"safeguards": [{"type": "dangerous_tool_use"}]}, "safeguards"),
        (MessagesRequest, {"inference_geo": "us"}, "inference_geo"),
        (MessagesRequest, {"server_timeout_minutes": 15}, "server_timeout_minutes"),
        (
            MessagesRequest,
            {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}},
            "prefix_mismatch_behavior",
        ),
    ],
)
def test_a_safeguard_that_we_lack_is_refused_by_name(api, fields, param):
    with pytest.raises(GramserveError) as caught:
        parsed(api, **fields)
    assert (caught.value.status, caught.value.param.rpartition(".")[2]) == (400, param)


@pytest.mark.parametrize(
    ("api", "tool_with"),
    [
        (ChatRequest, lambda given: {"type": "function", "function": {"name": "a"}, **given}),
        (ChatRequest, lambda given: {"type": "function", "function": {"name": "a", **given}}),
        (ResponseRequest, lambda given: {"type": "function", "name": "a", **given}),
        (ResponseRequest, lambda given: {"type": "custom", "name": "a", **given}),
        (
            ResponseRequest,
            lambda given: {"type": "namespace", "name": "n", "tools": [{"name": "a", **given}]},
        ),
        (MessagesRequest, lambda given: {"name": "a", "input_schema": {}, **given}),
    ],
)
def test_a_tool_that_the_model_may_not_call_is_refused(api, tool_with):
    assert parsed(api, tools=[tool_with({"allowed_callers": ["programmatic", "direct"]})]).functions()
    for callers in [], ["programmatic"]:
        with pytest.raises(GramserveError, match="allowed_callers"):
            parsed(api, tools=[tool_with({"allowed_callers": callers})])


def test_a_result_is_shown_as_its_status_says():
    def shown(status):
        result = {"type": "tool_result", "tool_use_id": "a", "content": "Low", "status": status}
        return parsed(MessagesRequest, messages=[{"role": "user", "content": [result]}]).turns()[0].content

    assert (shown("completed"), shown("failed")) == ("Low", "Error: Low")
    with pytest.raises(GramserveError, match="status"):
        shown("running")


def test_a_system_message_is_cleared_by_the_next_user_message():
    def notice(text):
        return {"role": "system", "content": text, "clear_at": "next_user_message"}

    request = parsed(MessagesRequest, messages=[*HI, notice("Old"), *HI, notice("New")])
    assert [turn.content for turn in request.turns()] == ["Hi", "Hi", "New"]
    assert [passage[0] for passage in request.passages()] == [0, 2, 3]
