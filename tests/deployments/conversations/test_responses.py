import json

import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.tools import CLOSE, TIDE

TOOLS = [{"type": "function", "name": "tide", "parameters": TIDE}]
TEXT = {"format": {"type": "json_schema", "name": "tide", "schema": TIDE, "strict": True}}
OBAN = '{"harbour": "Oban"}'
CALL = f'<tool_call>\n{{"name": "tide", "arguments": {OBAN}}}\n</tool_call>'
EVENT = TypeAdapter(ResponseStreamEvent)


def respond(stage, script, **fields):
    """The response and the types of its events, once the OpenAI SDK has taken them all."""
    whole, chunks = stage("hermes").run(script, input="Hi", **fields)
    state, events = (
        ResponseStreamState(input_tools=omit, text_format=omit),
        list(map(EVENT.validate_python, chunks)),
    )
    for event in events:
        state.handle_event(event)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = Response.model_validate(whole)
    for index, item in enumerate(response.output):
        deltas = [
            event.delta for event in events if event.type.endswith(".delta") and event.output_index == index
        ]
        assert "".join(deltas) == (item.arguments if item.type == "function_call" else item.content[0].text)
    return response, [
        event.type.removeprefix("response.") for event in events if not event.type.endswith(".delta")
    ]


def test_text_under_a_format(stage):
    response, types = respond(stage, OBAN, text=TEXT, top_logprobs=1)
    assert (response.output_text, response.status, response.constraint_status) == (
        OBAN,
        "completed",
        "satisfied",
    )
    assert len(response.output[0].content[0].logprobs) == response.usage.output_tokens == len(OBAN)
    assert types == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


def test_reasoning_text_and_calls_are_items_in_order(stage):
    response, _ = respond(
        stage, f"<think>Hm</think>\n\nOne moment.\n{CALL}\n{CALL.replace('Oban', 'Vigo')}", tools=TOOLS
    )
    reasoning, message, first, second = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Hm", "One moment.")
    assert (first.name, first.arguments, first.status) == ("tide", OBAN, "completed")
    assert first.call_id != second.call_id
    assert response.usage.output_tokens_details.reasoning_tokens == 6


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "function", "name": "tide"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "tide"}]},
    ],
)
def test_a_call_closed_early_is_incomplete(stage, choice):
    response, types = respond(
        stage,
        CALL.replace("Oban", "Oban" * 20),
        tools=TOOLS,
        tool_choice=choice,
        max_output_tokens=60,
        **CLOSE,
    )
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output[0].status, response.constraint_status, types[-1]) == (
        "incomplete",
        "closed_early",
        "incomplete",
    )
    assert json.loads(response.output[0].arguments)["harbour"].startswith("Oban")
    assert response.model_dump(exclude_none=True)["tool_choice"] == choice


def test_an_empty_answer_is_an_empty_message(stage):
    assert [item.type for item in respond(stage, "")[0].output] == ["message"]


def test_a_responses_output_makes_the_same_prompt_as_a_chat(stage):
    response, _ = respond(stage, f"<think>Hm</think>\n\nOne moment.\n{CALL}", tools=TOOLS)
    call_id = response.output[-1].call_id
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Tide?"}]},
        *(item.model_dump() for item in response.output),
        {"type": "function_call_output", "call_id": call_id, "output": "06:40"},
    ]
    call = {"id": call_id, "function": {"name": "tide", "arguments": OBAN}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Tide?"},
        {"role": "assistant", "content": "One moment.", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "06:40"},
    ]
    plan = stage("mistral").plan
    assert plan(input=items, instructions="Be brief.").asked.turns() == plan(messages=messages).asked.turns()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"previous_response_id": "resp_1"}, "nothing is stored"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "nothing is stored"),
        ({"tools": [{"type": "file_search"}]}, "not hosted"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "needs a URL"),
        ({"text": {"fromat": TEXT["format"]}}, "text.fromat"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "`text.format` has no schema"),
        ({"text": TEXT, "max_output_tokens": 2}, "Raise `max_output_tokens`"),
        ({"n": 2}, "`n` must be 1"),
    ],
)
def test_a_refusal_names_its_cause(stage, fields, words):
    with pytest.raises(GramserveError, match=words) as caught:
        stage("hermes").plan(**{"input": "Hi"} | fields)
    assert caught.value.status == 400


def test_codexs_tools_are_searched_for_by_the_client_and_web_search_is_passed_over(stage):
    search = {
        "type": "tool_search",
        "execution": "client",
        "parameters": {"properties": {"query": {"type": "string"}}},
    }
    tools, speaker = [search, {"type": "web_search", "external_web_access": False}], stage("hermes")

    def calling(name, arguments, items):
        script = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
        whole, chunks = speaker.run(script, input=items, tools=tools, reasoning={"effort": "none"})
        assert chunks[-2]["item"]["type"] == whole["output"][0]["type"]
        return whole["output"][0]

    call = calling(
        "tool_search", '{"query": "beds"}', items := [{"role": "user", "content": "List the beds."}]
    )
    assert (call["type"], call["execution"], call["arguments"]) == (
        "tool_search_call",
        "client",
        {"query": "beds"},
    )
    found = {
        "type": "tool_search_output",
        "call_id": call["call_id"],
        "tools": [{"type": "function", "name": "beds"}],
    }
    more = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "paths"}]}
    for name in ("beds", "paths"):
        assert calling(name, "{}", [more, *items, call, found, call, found])["name"] == name
    with pytest.raises(GramserveError, match="not hosted"):
        speaker.plan(input="Hi", tools=tools[1:])
