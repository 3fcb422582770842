"""Whatever the format, calls come out as JSON that is valid under their tool's schema."""

import json
import random
from typing import get_args

import jsonschema
import pytest

from deployments.dialect.call_text import written_arguments, written_calls
from deployments.dialect.probe import family_that_writes
from grammar_cache.model_families import CALL_FORMATS, FAMILIES, ToolFormat
from grammar_cache.notations.tool_calls import respelled
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.call_examples import ARGUMENTS, CALLS, EXAMPLES
from tests.deployments.conversations.replies import chat
from tests.deployments.conversations.tools import CLOSE, ORDER, TIDE, tool

BOOKING = {
    "type": "object",
    "properties": {
        "harbour": {"type": "string"},
        "berth": {"type": "string", "pattern": "^[0-9]+$"},
        "days": {"type": "integer", "multipleOf": 4},
        "tidal": {"type": "boolean"},
        "crew": {"type": "array", "items": {"properties": {"name": {"type": ["string", "null"]}}}},
    },
    "required": ["harbour", "days"],
}
TOOLS = [tool("book", BOOKING), tool("book_now")]
NOTATIONS = ["qwen_xml", "glm_4_7", "deepseek_v3_2", "gemma4", "lfm2"]
JSON_FRAMES = ["cohere", "minimax_m1", "phi4_mini"]


@pytest.fixture
def speaking(stage):
    """A model of that family. Its markers are control tokens, or else text."""
    return lambda family, as_tokens=True: stage("bare", FAMILIES[family].call_markers * as_tokens, family)


def parsed(calls):
    return [(name, json.loads(arguments)) for name, arguments in calls]


def call_text(family, arguments, name="book"):
    return written_calls(CALL_FORMATS[family], [(name, written_arguments(CALL_FORMATS[family], arguments))])


def test_every_family_can_be_configured_and_has_an_example():
    assert set(get_args(ToolFormat)) - {"auto", "generic"} == FAMILIES.keys() == EXAMPLES.keys()


@pytest.mark.parametrize("family", EXAMPLES)
def test_a_format_is_told_from_all_others(family):
    written = CALL_FORMATS[family].before_answer + call_text(family, {"probe_key": 1}, "probe_tool")
    assert family_that_writes(written) == family


@pytest.mark.parametrize(
    ("family", "as_tokens"),
    [*((each, True) for each in EXAMPLES), *((each, False) for each in NOTATIONS + JSON_FRAMES)],
)
def test_arguments_come_out_typed(speaking, family, as_tokens):
    said = "One moment." if CALL_FORMATS[family].triggers else ""
    content, calls, *ending = chat(speaking(family, as_tokens), said + EXAMPLES[family], tools=TOOLS)
    assert parsed(calls) == (CALLS if CALL_FORMATS[family].separator else CALLS[:1])
    assert (content, ending) == (said or None, ["tool_calls", "satisfied"])


@pytest.mark.parametrize("family", JSON_FRAMES)
def test_a_call_that_the_budget_cuts_is_withheld_and_the_one_before_it_kept(speaking, family):
    stage = speaking(family)
    script = written_calls(CALL_FORMATS[family], [("book_now", "{}"), ("book", json.dumps(ARGUMENTS))])
    budget = len(stage.tokenizer.encode(script)) - 20
    assert chat(stage, script, tools=TOOLS, max_tokens=budget)[:3] == (None, [("book_now", "{}")], "length")


@pytest.mark.parametrize("family", JSON_FRAMES)
def test_an_answer_may_be_held_to_one_call(speaking, family):
    _, calls, *_ = chat(speaking(family), EXAMPLES[family], tools=TOOLS, parallel_tool_calls=False)
    assert parsed(calls) == CALLS[:1]


def test_granites_marker_starts_a_call_even_spelled_as_text(speaking):
    script = EXAMPLES["granite"].replace("<|tool_call|>", "<tool_call>")
    assert parsed(chat(speaking("granite"), script, tools=TOOLS)[1]) == CALLS


@pytest.mark.parametrize("family", NOTATIONS + JSON_FRAMES)
def test_a_past_call_is_written_as_the_model_would(speaking, family):
    assert parsed(chat(speaking(family), call_text(family, ARGUMENTS), tools=TOOLS)[1]) == CALLS[:1]


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": ["string", "integer"], "minimum": 20}, "12", "12"),
        ({"type": ["string", "integer"], "minimum": 20}, "21", 21),
        ({"enum": ["true", 1]}, "true", "true"),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, "[citation needed]", "[citation needed]"),
        ({}, "NaN", "NaN"),
        ({"type": "string"}, "", ""),
        ({"type": "string"}, "  two\n\nlines </p> \\n", "  two\n\nlines </p> \\n"),
    ],
)
def test_the_schema_tells_what_a_tag_holds(speaking, schema, written, meant):
    tools = [tool("book", {"properties": {"a": schema}})]
    _, calls, *_ = chat(speaking("qwen_xml"), call_text("qwen_xml", {"a": written}), tools=tools)
    assert parsed(calls) == [("book", {"a": meant})]


def test_a_value_that_the_format_cannot_write_is_refused_by_name(speaking):
    with pytest.raises(GramserveError, match=r"/tools/book.*cannot write 'a</parameter>'"):
        speaking("qwen_xml").plan(tools=[tool("book", {"properties": {"a": {"const": "a</parameter>"}}})])


def test_half_a_marker_that_would_end_a_repeated_key_is_refused(speaking):
    stage = speaking("glm_4_7")
    stage.run("", tools=[tool("book", {"additionalProperties": True})])
    text = respelled(
        "<tool_call>book" + "<arg_key>a</arg_key><arg_value>1</arg_value>" * 2, stage.vocabulary.stand_ins
    )
    second_key = text[:-2].encode()
    assert stage.loaded.start().after(second_key[:-3]).alive
    assert not stage.loaded.start().after(second_key[:-1]).alive


@pytest.mark.parametrize("family", NOTATIONS + JSON_FRAMES)
def test_any_budget_gives_a_valid_call(speaking, family):
    stage, fields = speaking(family), {"tools": TOOLS[:1], "tool_choice": "required", **CLOSE}
    stage.plan(**fields)
    for budget in range(stage.verdict.min_budget, len(stage.tokenizer.encode(EXAMPLES[family])), 23):
        [(_, arguments), *_] = parsed(chat(stage, EXAMPLES[family], max_tokens=budget, **fields)[1])
        jsonschema.validate(arguments, BOOKING)
        assert len(stage.output) <= budget


@pytest.mark.parametrize("family", NOTATIONS)
def test_a_string_that_loops_is_closed(speaking, family):
    script = call_text(family, {"days": 4, "harbour": "Oban, " * 100})
    _, calls, *_ = chat(speaking(family), script, tools=TOOLS, **CLOSE)
    assert 0 < parsed(calls)[0][1]["harbour"].count("Oban") < 20


@pytest.mark.parametrize("family", [*NOTATIONS, *JSON_FRAMES, "harmony", "kimi"])
def test_a_model_that_rambles_makes_no_invalid_call(speaking, family):
    schemas = {"book": BOOKING, "order": ORDER}
    fields = {"tools": [tool(*each) for each in schemas.items()], "tool_choice": "required", **CLOSE}
    for seed in range(10):
        stage = speaking(family, as_tokens=seed % 2)
        stage.plan(**fields)
        budget = stage.verdict.min_budget + random.Random(seed).choice([0, 3, 40, 150])
        calls = parsed(chat(stage, seed, max_tokens=budget, **fields)[1])
        assert calls
        for name, arguments in calls:
            jsonschema.validate(arguments, schemas[name] | {"type": "object"})


@pytest.mark.parametrize(
    ("family", "text"),
    [("glm_4_7", "<tool_call>book"), ("pythonic", "[book_now()]"), ("harmony", "to=functions")],
)
def test_an_answer_that_only_quotes_a_call_is_closed_whole(speaking, family, text):
    script = CALL_FORMATS[family].before_answer + '{"harbour": "' + text + " and so on" * 9
    fields = {"tools": TOOLS, "guided_json": TIDE, "on_repetition": "allow", "max_tokens": 80, **CLOSE}
    content, calls, _, status = chat(speaking(family, as_tokens=False), script, **fields)
    assert (json.loads(content)["harbour"][: len(text)], calls, status) == (text, [], "closed_early")


THOUGHT, FINAL = "Hm.<|end|><|start|>assistant", "<|channel|>final<|message|>"


@pytest.fixture
def harmony(stage):
    return stage("harmony", ("<|start|>", "<|end|>", "<|channel|>", "<|constrain|>", "<|message|>"))


@pytest.mark.parametrize("tools", [TOOLS, []])
@pytest.mark.parametrize("fields", [{}, {"guided_json": TIDE}])
@pytest.mark.parametrize("thought", [THOUGHT, ""])
def test_harmony_keeps_its_channels_apart(harmony, tools, fields, thought):
    answer, effort = '{"harbour": "Oban"}', "low" if thought else "none"
    script = thought + FINAL * bool(thought or tools) + answer
    whole, _ = harmony.run(script, tools=tools, reasoning_effort=effort, **fields)
    message = whole["choices"][0]["message"]
    assert (message.get("reasoning"), message["content"]) == (thought[:3] or None, answer)
    fed = harmony.tokenizer.decode(harmony.request.prompt_ids + harmony.output).removesuffix("<end>")
    assert fed.endswith(f"<|channel|>analysis<|message|>{thought or THOUGHT[3:]}{FINAL}{answer}")
    assert fed.startswith("Reasoning: low" if thought else "Reasoning: medium")


def test_harmony_calls_after_its_thought(harmony):
    _, calls, reason, _ = chat(harmony, THOUGHT + EXAMPLES["harmony"], tools=TOOLS, reasoning_effort="high")
    assert (parsed(calls), reason) == (CALLS[:1], "tool_calls")


START, END = "<|START_RESPONSE|>", "<|END_RESPONSE|>"
PLAN = "<|START_THINKING|>Hm.<|END_THINKING|>"


@pytest.fixture
def cohere(stage):
    words = ("<|START_THINKING|>", "<|END_THINKING|>", "<|START_ACTION|>", "<|END_ACTION|>")
    return stage("cohere", (START, END), words=words)


@pytest.mark.parametrize("fields", [{}, {"guided_json": TIDE}])
@pytest.mark.parametrize(("tools", "lead"), [([], ""), (TOOLS, START), (TOOLS, PLAN + START)])
def test_coheres_answer_comes_without_its_markers(cohere, tools, lead, fields):
    answer = '{"harbour": "Oban"}'
    script = f"{lead}{answer}{END} and so on"
    reply = chat(cohere, script, tools=tools, reasoning_effort="low", **fields)
    assert reply[:3] == (answer, [], "stop")
    fed = cohere.tokenizer.decode(cohere.request.prompt_ids + cohere.output)
    assert f"<turn>{lead or START}{answer}" in fed.rpartition("Hi")[2]


@pytest.mark.parametrize("plan", [PLAN, ""])
def test_cohere_may_plan_before_its_calls(cohere, plan):
    whole, _ = cohere.run(plan + EXAMPLES["cohere"], tools=TOOLS)
    message = whole["choices"][0]["message"]
    assert message.get("reasoning") == ("Hm." if plan else None)
    assert parsed(call["function"].values() for call in message["tool_calls"]) == CALLS


def test_a_prompt_that_opens_the_answer_still_lets_the_model_call(stage):
    opened = stage("cohere_opened", FAMILIES["cohere"].call_markers)
    assert parsed(chat(opened, EXAMPLES["cohere"], tools=TOOLS)[1]) == CALLS
    assert opened.tokenizer.decode(opened.request.prompt_ids).rpartition("<turn>")[2].count(START) == 0
