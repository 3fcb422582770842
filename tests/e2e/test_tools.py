import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.e2e.bodies import WEATHER, chat

UNITS = ["celsius", "fahrenheit"]
TIDE = {
    "type": "object",
    "properties": {"harbour": {"type": "string", "maxLength": 12}},
    "required": ["harbour"],
}
SCHEMAS = {"tide_table": TIDE, "log_weather": WEATHER, "ping": {"const": {}}}
TOOLS = [
    {"type": "function", "function": {"name": "tide_table", "parameters": TIDE}},
    {"type": "function", "function": {"name": "log_weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "ping"}},
]


@pytest.mark.parametrize(
    "unit", [{"type": "string", "enum": UNITS}, {"oneOf": [{"const": u} for u in UNITS]}]
)
def test_a_named_tool_with_optional_arguments_is_called(client, unit):
    properties = {
        "city": {"type": "string", "description": "The city to find the weather for, e.g. 'San Francisco'"},
        "state": {"type": "string", "description": "The state's two-letter abbreviation, e.g. 'CA'"},
        "unit": unit,
    }
    parameters = {"type": "object", "properties": properties}
    function = {
        "name": "get_current_weather",
        "description": "Get the current weather",
        "parameters": parameters,
    }
    [choice] = client.chat.completions.create(
        **chat("What is the weather in Dallas, Texas?", max_completion_tokens=100, logprobs=False),
        tools=[{"type": "function", "function": function}],
        tool_choice={"type": "function", "function": {"name": "get_current_weather"}},
    ).choices
    [call] = choice.message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), parameters)
    assert (call.function.name, choice.finish_reason, choice.constraint_status) == (
        function["name"],
        "stop",
        "satisfied",
    )


def test_required_ends_by_itself(client):
    body = chat("When is high water at Brest?", tools=TOOLS[:1], tool_choice="required", max_tokens=600)
    assert client.chat.completions.create(**body).choices[0].finish_reason == "tool_calls"


def test_sampled_requests_make_no_invalid_call(client):
    def calls(seed):
        body = chat(tools=TOOLS, tool_choice="required", temperature=1.5, seed=seed, max_tokens=48)
        return client.chat.completions.create(**body).choices[0].message.tool_calls

    with ThreadPoolExecutor(32) as threads:
        answers = list(threads.map(calls, range(32)))
    for call in (call for answer in answers for call in answer):
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
    assert len({answer[0].function.name for answer in answers}) > 1


def test_a_tool_loop_runs_through_the_handle(handle):
    body = chat("Tide at Oban?", tools=TOOLS, parallel_tool_calls=False, max_tokens=60)
    message = handle.chat.remote(body | {"tool_choice": "required"}).result()["choices"][0]["message"]
    [call] = message["tool_calls"]
    turns = [*body["messages"], message, {"role": "tool", "tool_call_id": call["id"], "content": "06:40"}]
    assert handle.chat.remote(body | {"messages": turns, "max_tokens": 5}).result()["choices"][0]["message"][
        "content"
    ]

    request = {"model": "smol", "input": "Ping.", "tools": TOOLS, "tool_choice": TOOLS[2]}
    [item] = handle.respond.remote(request).result()["output"]
    *_, last = handle.options(stream=True).respond_stream.remote(request)
    assert item["name"] == last["response"]["output"][0]["name"] == "ping"


def test_the_check_route_takes_tools(http):
    call = '<tool_call>\n{"name": "tide_table", "arguments": {"harbour": %s}}\n</tool_call>'
    body = {"model": "smol", "tools": TOOLS, "samples": [call % '"Oban"', call % 4, "Just talk."]}
    assert http.post("/v1/constraints/check", json=body).json()["samples"] == [True, False, True]


@pytest.mark.parametrize("thinks", [True, False])
def test_a_thought_leaves_room_for_the_answer(client, thinks):
    extras = {"guided_json": WEATHER, "chat_template_kwargs": {"enable_thinking": thinks}}
    reply = client.chat.completions.create(
        **chat(model="org/one-slot", max_tokens=80, stop=[" ", "\n\n"]), extra_body=extras
    )
    message = reply.choices[0].message
    jsonschema.validate(json.loads(message.content), WEATHER)
    assert (" " in getattr(message, "reasoning_content", "")) == thinks
    assert (reply.usage.completion_tokens_details.reasoning_tokens > 0) == thinks
