import pytest

from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.tools import ORDER, TIDE, TOOLS, tool


@pytest.mark.parametrize(
    "given",
    [
        {"type": "function", "function": {"name": "ping"}},
        {"type": "function", "function": {"name": "ping", "parameters": {}, "strict": False}},
        {"type": "function", "function": {"name": "ping", "parameters": " {} "}},
        {
            "type": "function",
            "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}},
        },
        {"type": "function", "name": "ping", "parameters": None, "description": None},
    ],
)
def test_a_tool_without_parameters_takes_no_arguments(stage, given):
    whole, _ = stage("mistral_args").run('[TOOL_CALLS]ping[ARGS]{"a": 1}', tools=[given])
    [call] = whole["choices"][0]["message"]["tool_calls"]
    assert call["function"] == {"name": "ping", "arguments": "{}"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"tools": [*TOOLS, tool("bad", {"properties": {"a": {"minLength": -1}}})]},
            "/tools/bad.*/properties/a/minLength",
        ),
        (
            {"tools": [*TOOLS, tool("bad", {"required": ["a"], "properties": {"a": False}})]},
            "/tools/bad.*key 'a' must be there",
        ),
        ({"tools": [*TOOLS, tool("bad", {"type": "string"})]}, "/tools/bad.*no object"),
        ({"tools": [*TOOLS, tool("bad", {"enum": []})]}, "/tools/bad.*unsatisfiable"),
        ({"tools": TOOLS, "guided_json": {"enum": []}}, "unsatisfiable"),
        ({"tools": [tool("bad", [1])]}, "tools.bad.parameters"),
        ({"tools": [tool('a"b')]}, "tools.0.function.name"),
        ({"tools": TOOLS * 2}, "Two tools are named 'tide'"),
        ({"tools": [{"name": "a", "input_schema": TIDE}]}, "`input_schema` has no meaning"),
        ({"tools": [{"function": {"name": "a"}, "parameters": TIDE}]}, "`parameters` has no meaning"),
        ({"tools": [{"function": {"name": "a"}, "input_schema": TIDE}]}, "`input_schema` has no meaning"),
        ({"tools": [{"name": "a", "parameters": TIDE, "required": ["b"]}]}, "`required` has no meaning"),
        ({"enable_thinking": False}, "not supported"),
        ({"reasoning": {"enabled": False}}, "Bound the thought"),
        ({"tools": [{"type": "web_search"}]}, "not hosted"),
        ({"tools": TOOLS, "tool_choice": tool("sink")}, "'sink', which is not in `tools`"),
        ({"tools": TOOLS, "tool_choice": "tide"}, "`tool_choice`: Input should be"),
        ({"tool_choice": "required"}, "no tool to call"),
        ({"tools": TOOLS, "regex": "a+"}, "not with a regex"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "`tool_call_id` is required"),
    ],
)
def test_a_refusal_names_its_cause(stage, fields, words):
    with pytest.raises(GramserveError, match=words) as caught:
        stage("hermes").plan(**fields)
    assert caught.value.status == 400


def test_notes_point_into_their_tool(stage):
    stage("hermes").plan(tools=[tool("order", ORDER)])
    assert "/tools/order/properties/parts/uniqueItems" in [
        note.pointer for note in stage("hermes").verdict.notes
    ]


def test_json_options_apply_to_arguments(stage):
    options = {"disable_any_whitespace": True}
    whole, _ = stage("mistral_args").run(
        '[TOOL_CALLS]tide[ARGS]{"harbour": "a"}', tools=TOOLS, structured_outputs=options
    )
    assert whole["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == '{"harbour":""}'


@pytest.mark.parametrize(
    "arguments", ['{"harbour":"Oban"}', {"harbour": "Oban"}, '{"harbour": "Oban', '["Oban\\ud83d"]', ""]
)
def test_past_arguments_are_shown_whatever_their_form(stage, arguments):
    call = {"id": "c7", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "Tide?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c7", "content": [{"type": "text", "text": "06:40"}]},
    ]
    [request] = stage("hermes").plan(messages=messages, tools=TOOLS).requests
    prompt = stage("hermes").tokenizer.decode(request.prompt_ids)
    assert ("Oban" if arguments else '"arguments": {}') in prompt
    assert "06:40" in prompt
