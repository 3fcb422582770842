import json
import random

import jsonschema
import pytest

from deployments.errors import GramserveError
from deployments.wire.tools import MAX_CALLS
from tests.deployments.conversations.replies import chat
from tests.deployments.conversations.tools import SCHEMAS, TIDE, TOOLS, tool

OBAN, VIGO = ("tide", '{"harbour": "Oban"}'), ("tide", '{"harbour": "Vigo"}')
CALL = '<tool_call>\n{"name": "tide", "arguments": {"harbour": "Oban"}}\n</tool_call>'
NAMED = {"type": "function", "function": {"name": "tide"}}
ANY_OBJECT = {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("family", "script", "content", "calls"),
    [
        ("hermes", f"Let me look.\n{CALL}\n{CALL.replace('Oban', 'Vigo')}", "Let me look.", [OBAN, VIGO]),
        ("plain", f"\n{CALL}", None, [OBAN]),
        ("llama3", '{"name": "tide", "parameters": {"harbour": "Oban"}}', None, [OBAN]),
        ("llama3", '<|python_tag|>{"name": "tide_now", "parameters": {}}', None, [("tide_now", "{}")]),
        (
            "mistral",
            '[TOOL_CALLS] [{"name": "tide", "arguments": {"harbour": "Oban"}}, '
            '{"name": "tide", "arguments": {"harbour": "Vigo"}}]',
            None,
            [OBAN, VIGO],
        ),
        ("mistral_args", 'So:[TOOL_CALLS]tide[ARGS]{"harbour": "Oban"}', "So:", [OBAN]),
    ],
)
def test_each_family_calls_in_its_own_format(stage, family, script, content, calls):
    assert chat(stage(family), script) == (content, calls, "tool_calls", "satisfied")
    assert stage(family).tokenizer.decode(stage(family).output).removesuffix("<end>") == script


@pytest.mark.parametrize("family", ["hermes", "llama3", "mistral"])
@pytest.mark.parametrize("text", ["No need. <tool or [TOOL_ are words \n", 'Say {"name": "tide", ', ""])
def test_auto_lets_the_model_just_talk(stage, family, text):
    assert chat(stage(family), text) == (text or None, [], "stop", "satisfied")


def test_auto_constrains_names_and_arguments(stage):
    for script in (
        CALL.replace("tide", "sink"),
        CALL.replace("harbour", "port"),
        CALL.replace('"Oban"', "7"),
    ):
        _, [(name, arguments)], *_ = chat(stage("hermes"), script)
        jsonschema.validate(json.loads(arguments), SCHEMAS[name])


def test_a_marker_is_no_part_of_a_string_or_of_unconstrained_text(stage):
    _, [call], *_ = chat(stage("mistral_args"), '[TOOL_CALLS]tide[ARGS]{"harbour": "a[ARGS]b"}')
    assert call == ("tide", '{"harbour": "a"}')
    assert chat(stage("mistral_args"), "a[TOOL_CALLS]b", tool_choice="none") == ("ab", [], "stop", None)


@pytest.mark.parametrize(
    ("fields", "count", "reason"),
    [
        ({"tool_choice": "required"}, MAX_CALLS, "tool_calls"),
        ({"parallel_tool_calls": False}, 1, "tool_calls"),
        ({"tool_choice": NAMED}, 1, "stop"),
    ],
)
def test_the_number_of_calls_is_bounded(stage, fields, count, reason):
    endless = "\n".join(CALL.replace("Oban", f"Pier {number}") for number in range(40))
    assert chat(stage("hermes"), endless, max_tokens=3000, **fields) == (
        None,
        [("tide", f'{{"harbour": "Pier {number}"}}') for number in range(count)],
        reason,
        "satisfied",
    )


def test_an_identical_call_ends_the_list(stage):
    other, respaced = CALL.replace("Oban", "Vigo"), CALL.replace('": "Oban', '":"Oban')
    script = "\n".join([CALL, other, respaced, CALL.replace("Oban", "Brest")])
    assert chat(stage("hermes"), script, tool_choice="required") == (
        None,
        [OBAN, VIGO],
        "tool_calls",
        "satisfied",
    )
    assert "Brest" not in stage("hermes").tokenizer.decode(stage("hermes").output)


@pytest.mark.parametrize(("mode", "calls"), [("auto", []), ("required", [("tide_now", "{}")])])
def test_allowed_tools_narrows_the_calls_but_not_the_prompt(stage, mode, calls):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [tool("tide_now")]}}
    assert chat(stage("hermes"), "", tool_choice=choice)[1] == calls
    assert chat(stage("hermes"), CALL, tool_choice=choice)[1] == [("tide_now", "{}")]
    assert "harbour" in stage("hermes").tokenizer.decode(stage("hermes").request.prompt_ids)


@pytest.mark.parametrize(
    ("family", "script", "content", "calls"),
    [
        ("hermes", CALL, None, [OBAN]),
        ("hermes", '{"a": "<tool_call>"}', '{"a": "<tool_call>"}', []),
        ("llama3", '{"name": "tide", "parameters": {"harbour": "Oban"}}', None, [OBAN]),
        ("llama3", '{"name": "tide", "height": 4}', '{"name": "tide", "height": 4}', []),
        ("llama3", '{"name": "tide_now", "parameters": 4}', None, [("tide_now", "{}")]),
    ],
)
def test_with_a_response_format_the_model_gives_calls_or_a_valid_answer(
    stage, family, script, content, calls
):
    assert chat(stage(family), script, **ANY_OBJECT)[:2] == (content, calls)


def test_a_calls_first_delta_alone_has_its_id_type_and_name(stage):
    _, chunks = stage("hermes").run(CALL, tools=TOOLS, tool_choice=NAMED)
    first, *rest = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert (first.keys(), first["function"]["name"]) == ({"index", "id", "type", "function"}, "tide")
    assert len(rest) > 5
    assert all(
        call.keys() == {"index", "function"} and call["function"].keys() == {"arguments"} for call in rest
    )


def test_a_call_closed_early_is_valid_and_never_passes_for_finished(stage):
    script = CALL.replace("Oban", "Oban" * 30)
    _, [(_, arguments)], *marks = chat(stage("hermes"), script, max_tokens=60)
    jsonschema.validate(json.loads(arguments), TIDE)
    assert marks == ["length", "closed_early"]
    assert chat(stage("hermes"), script, max_tokens=60, on_max_tokens="close_as_stop")[2] == "tool_calls"
    assert chat(stage("hermes"), script, max_tokens=60, on_max_tokens="truncate")[2:] == (
        "length",
        "truncated",
    )


def test_a_call_starts_only_if_it_can_be_finished(stage):
    assert chat(stage("hermes"), f"Hm.{CALL}", max_tokens=20) == ("Hm.", [], "length", "closed_early")
    assert chat(stage("hermes"), f"Hm.{CALL}", max_tokens=9, on_max_tokens="truncate")[:2] == ("Hm.", [])
    with pytest.raises(GramserveError, match="at least"):
        chat(stage("hermes"), CALL, max_tokens=20, tool_choice="required")


def test_the_budget_never_swaps_an_optional_call_for_another(stage):
    def calls(max_tokens):
        return chat(stage("hermes"), CALL, max_tokens=max_tokens)[1]

    assert {name for budget in range(30, 60) for name, _ in calls(budget)} == {"tide"}
    assert (calls(42), calls(len(stage("hermes").tokenizer.encode(CALL)))) == ([], [OBAN])


def test_a_line_break_after_a_call_does_not_force_another(stage):
    assert chat(stage("hermes"), f"{CALL}\n") == (None, [OBAN], "tool_calls", "satisfied")


def test_a_stop_string_ends_talk_but_never_a_call(stage):
    assert chat(stage("hermes"), f"One. Two{CALL}", stop=".")[:3] == ("One", [], "stop")
    assert chat(stage("hermes"), CALL, stop=["\n", "Oban", "}"])[:3] == (None, [OBAN], "tool_calls")


@pytest.mark.parametrize("family", ["hermes", "llama3", "mistral", "mistral_args"])
@pytest.mark.parametrize("fields", [{}, {"tool_choice": "required"}, {"guided_json": TIDE}])
def test_a_model_that_rambles_makes_no_invalid_call(stage, family, fields):
    stage, made = stage(family), 0
    stage.plan(tools=TOOLS, **fields)
    for seed in range(25):
        budget = stage.verdict.min_budget + random.Random(seed).choice([0, 3, 40, 150])
        content, calls, reason, status = chat(stage, seed, max_tokens=budget, **fields)
        for name, arguments in calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name] | {"type": "object"})
        if "guided_json" in fields and not calls:
            jsonschema.validate(json.loads(content), TIDE)
        assert calls or "tool_choice" not in fields
        assert (reason == "length") == (status != "satisfied")
        assert len(stage.output) <= budget
        made += len(calls)
    assert made
