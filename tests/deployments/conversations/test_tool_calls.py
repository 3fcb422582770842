import json
import random

import jsonschema
import pytest

from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.replies import chat
from tests.deployments.conversations.tools import SCHEMAS, TIDE, TOOLS, tool

OBAN, VIGO = ("tide", '{"harbour": "Oban"}'), ("tide", '{"harbour": "Vigo"}')
CALL = '<tool_call>\n{"name": "tide", "arguments": {"harbour": "Oban"}}\n</tool_call>'
PIERS = [f"Pier {number}" for number in range(1, 19)]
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


def calling(harbours):
    return "\n".join(CALL.replace("Oban", harbour) for harbour in harbours)


def calls_at(harbours):
    return [("tide", f'{{"harbour": "{harbour}"}}') for harbour in harbours]


def asking(text):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 3000}


@pytest.mark.parametrize(
    ("fields", "reason"), [({"parallel_tool_calls": False}, "tool_calls"), ({"tool_choice": NAMED}, "stop")]
)
def test_a_request_may_ask_for_one_call(stage, fields, reason):
    assert chat(stage("hermes"), calling(["Oban", "Vigo"]), **fields) == (None, [OBAN], reason, "satisfied")


@pytest.mark.parametrize(
    ("harbours", "fields"),
    [
        (["Oban", "Oban", "Vigo"], {}),
        (["Oban", "Vigo"] * 3, {}),
        (list("abcdefghijklmnopqr"), asking("Hi")),
        (PIERS, asking("Piers 1 to 18")),
        (["Oban"] * 12, asking("Ask a dozen times")),
        (["Oban"] * 12, {"on_repetition": "allow"}),
    ],
)
def test_every_call_is_kept_unless_they_loop(stage, harbours, fields):
    reply = chat(stage("hermes"), calling(harbours), **fields)
    assert reply == (None, calls_at(harbours), "tool_calls", "satisfied")


@pytest.mark.parametrize("on_max_tokens", ["withhold", "close"])
@pytest.mark.parametrize(
    ("harbours", "kept"), [(["Oban"] * 12, 1), (["Brest", *["Oban", "Vigo"] * 7], 3), (PIERS, 6)]
)
def test_a_loop_of_calls_is_cut_and_marked(stage, harbours, kept, on_max_tokens):
    reply = chat(
        stage("hermes"), calling(harbours), on_max_tokens=on_max_tokens, tools=TOOLS[:1], **asking("Hi")
    )
    assert reply == (None, calls_at(harbours[:kept]), "length", "closed_early")


@pytest.mark.parametrize(
    ("family", "script"),
    [
        ("hermes", f"So.\n{calling(['Oban', 'Vigo'])}"),
        (
            "mistral",
            'So.[TOOL_CALLS] [{"name": "tide", "arguments": {"harbour": "Oban"}}, '
            '{"name": "tide", "arguments": {"harbour": "Vigo"}}]',
        ),
        (
            "mistral_args",
            'So.[TOOL_CALLS]tide[ARGS]{"harbour": "Oban"}[TOOL_CALLS]tide[ARGS]{"harbour": "Vigo"}',
        ),
    ],
)
def test_by_default_no_budget_gives_a_call_that_the_model_did_not_mean(stage, family, script):
    budgets = range(4, len(stage(family).tokenizer.encode(script)) + 4, 3)
    replies = [chat(stage(family), script, max_tokens=budget) for budget in budgets]
    assert {(content, tuple(calls), reason) for content, calls, reason, _ in replies} == {
        ("So.", (), "length"),
        ("So.", (OBAN,), "length"),
        ("So.", (OBAN, VIGO), "tool_calls"),
    }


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
    _, chunks = stage("hermes").run(CALL, tools=TOOLS, tool_choice=NAMED, on_max_tokens="close")
    first, *rest = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert (first.keys(), first["function"]["name"]) == ({"index", "id", "type", "function"}, "tide")
    assert len(rest) > 5
    assert all(
        call.keys() == {"index", "function"} and call["function"].keys() == {"arguments"} for call in rest
    )


def test_a_call_closed_early_is_valid_and_never_passes_for_finished(stage):
    script = CALL.replace("Oban", "Oban" * 30)
    _, [(_, arguments)], *marks = chat(stage("hermes"), script, max_tokens=60, on_max_tokens="close")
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


def test_words_after_a_call_do_not_become_another(stage):
    chances = {f"{CALL}\n\nDone.": 0.9, f"{CALL}\n\n{CALL}": 0.05, f"{CALL}\n{CALL}": 0.05}
    assert chat(stage("hermes"), chances, temperature=0) == (None, [OBAN], "tool_calls", "satisfied")
    assert chat(stage("hermes"), f"{CALL}\n\n{CALL}")[1] == [OBAN, OBAN]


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
        content, calls, reason, status = chat(stage, seed, max_tokens=budget, on_max_tokens="close", **fields)
        for name, arguments in calls:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name] | {"type": "object"})
        if "guided_json" in fields and not calls:
            jsonschema.validate(json.loads(content), TIDE)
        assert calls or "tool_choice" not in fields
        assert (reason == "length") == (status != "satisfied")
        assert len(stage.output) <= budget
        made += len(calls)
    assert made
