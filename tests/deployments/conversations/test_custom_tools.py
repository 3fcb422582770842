"""A custom tool's text is a sentence of its grammar, however the call format writes a string."""

import re

import lark
import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from deployments.dialect.call_text import written_arguments, written_calls
from deployments.wire.response_tools import InputReader
from grammar_cache.model_families import CALL_FORMATS, FAMILIES
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.tools import CLOSE, TIDE

PATCH = r"""start: "BEGIN" LF change+ "END" LF?
change: "+" /[^\n]+/ LF | "(" change ")" | "say \"" /[a-z\\']{1,3}/ "\"" LF
%import common.LF
"""
TEXT = 'BEGIN\n+a "b" \\ é\t<\n(say "\\\'"\n)END\n'
NOTATIONS = ["hermes", "qwen_xml", "glm_4_7", "deepseek_v3_2", "gemma4", "lfm2"]
EVENT = TypeAdapter(ResponseStreamEvent)


def custom(definition=PATCH, syntax="lark"):
    return {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": syntax, "definition": definition},
    }


def call_text(family, name, arguments):
    return written_calls(CALL_FORMATS[family], [(name, written_arguments(CALL_FORMATS[family], arguments))])


def respond(stage, script, **fields):
    whole, chunks = stage.run(script, **{"input": "Hi", "tool_choice": "required"} | fields)
    state, events = (
        ResponseStreamState(input_tools=omit, text_format=omit),
        [*map(EVENT.validate_python, chunks)],
    )
    for event in events:
        state.handle_event(event)
    response = Response.model_validate(whole)
    deltas = [event.delta for event in events if event.type == "response.custom_tool_call_input.delta"]
    assert "".join(deltas) == "".join(getattr(item, "input", "") for item in response.output)
    return response


@pytest.fixture(params=NOTATIONS)
def family(request):
    return request.param


def test_what_the_model_means_comes_out_as_plain_text(stage, family):
    speaking = stage("bare", FAMILIES[family].call_markers, family)
    response = respond(speaking, call_text(family, "patch", {"input": TEXT}), tools=[custom()])
    assert [(item.type, item.name, item.input) for item in response.output] == [
        ("custom_tool_call", "patch", TEXT)
    ]
    assert response.constraint_status == "satisfied"


def test_rambling_and_short_budgets_still_give_sentences(stage, family):
    speaking, parser = stage("bare", (), family), lark.Lark(PATCH)
    speaking.plan(input="Hi", tools=[custom()], tool_choice="required")
    least = speaking.verdict.min_budget
    # The last holds every marker that could end the string early.
    markers = '</parameter></arg_value></｜DSML｜parameter><|"|>'
    wanted = [call_text(family, "patch", {"input": text}) for text in (TEXT, f"BEGIN\n+{markers}\nEND")]
    for script, spare in [(0, 0), (1, 20), (2, 60), (3, 60), (wanted[0], 12), (wanted[1], 150)]:
        response = respond(speaking, script, tools=[custom()], max_output_tokens=least + spare, **CLOSE)
        assert response.output and all(parser.parse(item.input) for item in response.output)


def test_a_regex_holds_the_whole_text(stage):
    script = call_text("hermes", "patch", {"input": "12:345"})
    named = {"type": "custom", "name": "patch"}
    response = respond(
        stage("hermes"),
        script,
        tools=[custom(r"\d\d:\d\d", "regex")],
        tool_choice=named,
        reasoning_effort="none",
    )
    assert re.fullmatch(r"\d\d:\d\d", response.output[0].input)
    assert response.tool_choice.type == "custom"


def test_a_namespace_is_apart_from_the_name_and_its_calls_come_back(stage):
    inner = [{"type": "function", "name": "tide", "parameters": TIDE}, {"type": "custom", "name": "note"}]
    tools = [inner[0], {"type": "namespace", "name": "sea", "description": "Salt.", "tools": inner}]
    script = "\n".join(
        [
            call_text("hermes", "sea.tide", {"harbour": "Oban"}),
            call_text("hermes", "sea.note", {"input": "Hm"}),
        ]
    )
    fields = {"tools": tools, "reasoning_effort": "none", "text": {"verbosity": "low"}}
    output = respond(hermes := stage("hermes"), script, **fields).output
    assert [(item.type, item.namespace, item.name) for item in output] == [
        ("function_call", "sea", "tide"),
        ("custom_tool_call", "sea", "note"),
    ]
    results = [{"type": f"{item.type}_output", "call_id": item.call_id, "output": "Done"} for item in output]
    items = [{"role": "user", "content": "Hi"}, *(item.to_dict() for item in output), *results]
    prompt = hermes.tokenizer.decode(hermes.plan(input=items, **fields).requests[0].prompt_ids)
    assert (
        all(f"sea.{name}" in prompt.partition("Hi")[2] for name in ("tide", "note")),
        prompt.count("Done"),
        "Salt." in prompt,
    ) == (True, 2, True)


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (custom("start: nothing"), "In /tools/patch.*nothing"),
        (custom('start: %json {"type": "null"}'), "%json"),
        ({"type": "custom", "name": "a", "format": {"type": "grammar", "syntax": "lark"}}, "tools.0.format"),
        ({"type": "custom", "name": "a", "format": {"definition": "a"}}, "go together"),
        (
            {"type": "namespace", "name": "a", "tools": [{"type": "web_search"}]},
            "tools.0.tools.0.*not hosted",
        ),
    ],
)
def test_a_refusal_names_its_cause(stage, tool, cause):
    with pytest.raises(GramserveError, match=cause):
        stage("hermes").plan(input="Hi", tools=[tool])


def test_escapes_are_undone_however_they_are_cut():
    reader = InputReader()
    assert "".join(map(reader.feed, r'{ "input" : "a\"\\\n\u00e9\ud83d\udc26:"}')) == 'a"\\\né🐦:'


def test_a_choice_lets_in_no_other_tool_of_the_same_name(stage):
    tide = {"type": "function", "name": "tide"}
    sea, bay = ({"type": "namespace", "name": name, "tools": [tide]} for name in ("sea", "bay"))

    def callable_names(tools, choice):
        return [
            each.name
            for each in stage("hermes").plan(input="Hi", tools=tools, tool_choice=choice).constraint.tools
        ]

    assert callable_names([tide, sea], tide) == ["tide"]
    assert (
        callable_names([sea], tide)
        == callable_names([tide, sea, bay], tide | {"namespace": "sea"})
        == ["sea.tide"]
    )
    whole_bay = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "namespace", "name": "bay"}]}
    assert callable_names([tide, sea, bay], whole_bay) == ["bay.tide"]
    with pytest.raises(GramserveError, match="several"):
        callable_names([sea, bay], tide)
    reply, _ = stage("hermes").run("", input="Hi", tools=[sea], tool_choice=tide | {"namespace": "sea"})
    assert reply["tool_choice"] == tide | {"namespace": "sea"}
