"""A loop's way through a request: its options, its status and its stream."""

import pytest

from tests.deployments.conversations.tools import TIDE, TOOLS

LOOP = '{"harbour": "' + "Oban, " * 30 + '"}'


@pytest.mark.parametrize(
    ("fields", "content", "ending"),
    [
        ({"on_max_tokens": "close"}, '{"harbour": "Oban,"}', ("length", "closed_early")),
        ({"on_max_tokens": "close_as_stop"}, '{"harbour": "Oban,"}', ("stop", "closed_early")),
        ({"on_max_tokens": "truncate"}, LOOP, ("stop", "satisfied")),
        ({"on_repetition": "allow"}, LOOP, ("stop", "satisfied")),
        ({"messages": [{"role": "user", "content": "Say it thirty times"}]}, LOOP, ("stop", "satisfied")),
    ],
)
def test_a_loop_is_closed_unless_the_request_says_otherwise(stage, fields, content, ending):
    reply, chunks = stage("llama3").run(LOOP, guided_json=TIDE, **fields)
    [choice] = reply["choices"]
    streamed = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert choice["message"]["content"] == streamed == content
    assert (choice["finish_reason"], choice["constraint_status"]) == ending


def test_a_loop_in_a_calls_arguments_is_closed_too(stage):
    reply, _ = stage("llama3").run(
        f'{{"name": "tide", "parameters": {LOOP}}}', tools=TOOLS, on_max_tokens="close"
    )
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == '{"harbour": "Oban,"}'
