import json

import jsonschema
import pytest

from deployments.dialect.thinking import with_room_to_answer
from replicas.request import GenerationRequest, ThinkingRule
from tests.deployments.conversations.tools import CLOSE, TIDE, TOOLS

ANSWER = '{"harbour": "Oban"}'
ENDLESS = "Hm. " * 600


def chat(stage, script, **fields):
    """The thought, the content and the status, which the stream must agree with."""
    whole, chunks = stage.run(script, **fields)
    [choice] = whole["choices"]
    for field in ("reasoning", "reasoning_content", "content"):
        streamed = "".join(chunk["choices"][0]["delta"].get(field) or "" for chunk in chunks)
        assert streamed == (choice["message"].get(field) or "")
    assert whole["usage"]["completion_tokens"] == len(stage.output) <= stage.request.max_tokens
    return choice["message"].get("reasoning"), choice["message"]["content"], choice.get("constraint_status")


@pytest.mark.parametrize(
    ("family", "thought"),
    [
        ("hermes", "<think>Why {not?</think>\n\n"),
        ("plain", "Why {not?</think>\n\n"),
        ("mistral_args", "[THINK]Why {not?[/THINK]"),
    ],
)
def test_the_constraint_starts_after_the_thought(stage, family, thought):
    stage = stage(family)
    assert chat(stage, thought + ANSWER, guided_json=TIDE) == ("Why {not?", ANSWER, "satisfied")
    assert chat(stage, thought + "Because.") == ("Why {not?", "Because.", None)
    usage = stage.run(thought + "Because.")[0]["usage"]
    assert usage["completion_tokens_details"] == {"reasoning_tokens": len(stage.tokenizer.encode(thought))}


def test_a_model_need_not_think(stage):
    assert chat(stage("hermes"), ANSWER, guided_json=TIDE) == (None, ANSWER, "satisfied")


@pytest.mark.parametrize("family", ["hermes", "plain", "mistral_args"])
@pytest.mark.parametrize(
    "off",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"reasoning_effort": "none"},
        {"thinking_token_budget": 0},
    ],
)
def test_with_thinking_off_the_constraint_applies_from_the_first_token(stage, family, off):
    stage = stage(family)
    assert chat(stage, ANSWER, guided_json=TIDE, **off) == (None, ANSWER, "satisfied")
    prompt = stage.tokenizer.decode(stage.request.prompt_ids)
    assert prompt.rstrip().endswith(("</think>", "[/THINK]"))
    for opener in ("<think>", "[THINK]"):
        assert chat(stage, f"{opener}Hm", guided_json=TIDE, **off)[0] is None


@pytest.mark.parametrize(
    ("bound", "length"),
    [
        ({"thinking_token_budget": 10}, 10),
        ({"reasoning_effort": "minimal"}, 64),
        ({"reasoning": {"effort": "low"}}, 512),
    ],
)
def test_effort_or_a_budget_bounds_the_thought(stage, bound, length):
    thought, content, status = chat(stage("plain"), ENDLESS, guided_json=TIDE, **bound)
    assert (thought, status) == (ENDLESS[:length], "satisfied")
    assert stage("plain").tokenizer.decode(stage("plain").output) == f"{thought}</think>\n\n{content}"


@pytest.mark.parametrize(("family", "opener"), [("plain", ""), ("hermes", "<think>")])
@pytest.mark.parametrize("max_tokens", [14, 20, 64, 65, 66, 80, 400])
def test_a_thought_is_ended_in_time_for_an_answer(stage, family, opener, max_tokens):
    thought, content, _ = chat(
        stage(family), opener + ENDLESS, guided_json=TIDE, max_tokens=max_tokens, **CLOSE
    )
    jsonschema.validate(json.loads(content), TIDE)
    assert not thought or max_tokens - len(thought) >= max(
        stage(family).verdict.min_budget + 32, max_tokens // 4
    )
    assert thought or max_tokens < 80


def test_stop_strings_fire_only_in_the_answer(stage):
    assert chat(stage("plain"), "One. Two.</think>\n\nThree. Four.", stop=[".", "\n\n"])[:2] == (
        "One. Two.",
        "Three",
    )


def test_a_model_that_stops_while_thinking_still_answers(stage):
    assert chat(stage("plain"), "Hm<end>", guided_choice=["yes"]) == ("Hm", "yes", "satisfied")


def test_a_marker_may_be_spelled_in_several_tokens(stage, monkeypatch):
    monkeypatch.setattr(stage("plain"), "_ids", lambda text: list(text.replace("<end>", "\0").encode()))
    assert chat(stage("plain"), f"a </b></think>\n\n{ANSWER}", guided_json=TIDE) == (
        "a </b>",
        ANSWER,
        "satisfied",
    )


def test_an_opening_marker_of_several_tokens_is_written_for_the_model():
    rule = ThinkingRule(opening=(1, 2), closing=(3,), gap=(), closing_marker="x", limit=50)
    request = with_room_to_answer(GenerationRequest([9], 200, thinking=rule), 1, 4096, [9, 1, 2, 3])
    assert (request.prompt_ids, request.thinking.opening) == ([9, 1, 2], ())


def test_a_grammar_may_frame_the_thought_itself(stage):
    script = "<think>a</think>b"
    assert chat(stage("hermes"), script, regex="<think>a</think>b") == (None, script, "satisfied")


@pytest.mark.parametrize(
    ("wanted", "thinks"),
    [
        ({"type": "any_text"}, True),
        ({"type": "any_text", "excludes": ["</think>"]}, False),
        ({"type": "plus", "content": {"type": "regex", "pattern": ".*</think>a"}}, False),
        ({"type": "json_schema", "json_schema": {"const": 1, "description": "After </think>."}}, True),
    ],
)
def test_a_tag_that_names_the_closing_marker_sees_to_the_thought_itself(stage, wanted, thinks):
    plan = stage("hermes").plan(response_format={"type": "structural_tag", "format": wanted})
    assert bool(plan.requests[0].thinking) == thinks


def test_a_stop_string_does_not_cut_a_number_inside_a_grammar(stage):
    assert chat(stage("llama3"), "123", grammar='start: %json {"type": "integer"}', stop="3")[1] == "123"


def test_calls_follow_a_thought(stage):
    script = '<think><tool_call>?</think>\n\n<tool_call>\n{"name": "tide_now", "arguments": {}}\n</tool_call>'
    message = stage("hermes").run(script, tools=TOOLS)[0]["choices"][0]["message"]
    assert (message["reasoning"], message["content"], len(message["tool_calls"])) == ("<tool_call>?", None, 1)


def test_thinking_that_a_template_only_offers_is_off_until_asked_for(stage):
    stage = stage("opt_in")
    assert stage.plan().requests[0].thinking is None
    [asked] = stage.plan(reasoning_effort="low").requests
    assert asked.thinking
    assert "Think first" in stage.tokenizer.decode(asked.prompt_ids)


def test_markers_that_are_no_pair_of_tags_are_found(stage):
    stage = stage("channel", ("<|channel>", "<channel|>"))
    assert chat(stage, "Hm<channel|>" + ANSWER, guided_json=TIDE, reasoning_effort="low")[:2] == (
        "Hm",
        ANSWER,
    )
    assert stage.tokenizer.decode(stage.request.prompt_ids).endswith("<turn><|channel>thought\n")
    assert chat(stage, ANSWER, guided_json=TIDE)[:2] == (None, ANSWER)


def test_an_empty_thought_has_its_templates_newlines(stage):
    [request] = stage("spaced").plan(thinking_token_budget=0).requests
    assert stage("spaced").tokenizer.decode(request.prompt_ids).endswith("<turn><think>\n\n</think>\n\n")


@pytest.mark.parametrize("thought", ["Why?", [{"type": "text", "text": "Why?"}]])
def test_an_assistants_thinking_and_refusal_parts_reach_the_prompt(stage, thought):
    parts = [{"type": "thinking", "thinking": thought}, {"type": "refusal", "refusal": "I cannot."}]
    question = {"role": "user", "content": "Hi"}
    [request] = (
        stage("spaced").plan(messages=[question, {"role": "assistant", "content": parts}, question]).requests
    )
    assert "<think>\nWhy?\n</think>\n\nI cannot.<end>" in stage("spaced").tokenizer.decode(request.prompt_ids)


@pytest.mark.parametrize(
    ("effort", "limit"),
    [({}, 2048), ({"reasoning_effort": "low"}, 512), ({"reasoning_effort": "high"}, 3000)],
)
def test_the_default_budget_leaves_the_effort_its_thought(stage, effort, limit):
    """The context of 4,096 tokens bounds a high effort."""
    [request] = stage("plain").plan(guided_json=TIDE, **effort).requests
    assert request.thinking.limit >= limit
    assert request.max_tokens - request.thinking.limit >= request.max_tokens // 4


@pytest.mark.parametrize(
    ("script", "fields", "status"),
    [
        (f"Hm.</think>\n\n{ANSWER}", {}, None),
        (ANSWER, {"reasoning_effort": "none"}, None),
        (ENDLESS, {"reasoning_effort": "minimal"}, "truncated"),
        (ENDLESS, {"max_tokens": 100}, "truncated"),
        (ANSWER, {"max_tokens": 30}, "truncated"),
    ],
)
def test_a_thought_that_was_cut_is_reported(stage, script, fields, status):
    whole, chunks = stage("plain").run(script, guided_json=TIDE, **fields)
    assert {each["choices"][0].get("reasoning_status") for each in (whole, chunks[-1])} == {status}


def test_a_cut_thought_is_an_incomplete_item_of_a_response(stage):
    whole, _ = stage("plain").run(ENDLESS, input="Hi", reasoning={"effort": "minimal"})
    assert [item["status"] for item in whole["output"]] == ["incomplete", "completed"]
    assert (whole["status"], whole["reasoning_status"]) == ("completed", "truncated")
