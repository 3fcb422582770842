"""Another replica takes a choice up after any step, and the caller cannot tell."""

from dataclasses import replace

import pytest

from grammar_cache.guiding.guide import Guide
from replicas.events import Delta, Finish
from replicas.request import Delivered
from tests.deployments.conversations.tools import ORDER, TIDE, TOOLS
from tests.replicas.families import TEMPLATES

CALL = '<tool_call>\n{"name": "tide", "arguments": {"harbour": "Öban"}}\n</tool_call>'
QUOTES_OR_FLAGS = {"prefixItems": [{"x-quote": True}, {"type": "boolean"}, {"x-quote": True}], "maxItems": 3}


def gist(events):
    """Each character with its kind, the tokens, and the finish."""
    pieces = [event for event in events if isinstance(event, Delta)]
    return (
        [(type(piece), character) for piece in pieces for character in piece.text],
        [token_id for piece in pieces for token_id in piece.token_ids],
        [event for event in events if isinstance(event, Finish)],
    )


@pytest.mark.parametrize(
    ("family", "script", "fields"),
    [
        ("hermes", f"<think>Hm é</think>\n\nA <b> first.\n{CALL}\n{CALL}", {"tools": TOOLS}),
        ("plain", "Hm. " * 30, {"guided_json": TIDE, "thinking_token_budget": 9}),
        ("hermes", '<think>Hm</think>\n\n{"parts": ["a", "b"], "eggs": 25}', {"guided_json": ORDER}),
        ("llama3", '{"parts": ["ab", "cd"], "eggs": 24}', {"guided_json": ORDER, "stop": '"]x'}),
        ("llama3", "ababé abc", {"stop": "abc"}),
        ("llama3", '{"parts": ["a", "a", "b"], "eggs": 25}', {"guided_json": ORDER, "stop": '"],x'}),
        ("llama3", '{"parts": ["a", "b", "' + "c" * 40, {"guided_json": ORDER, "max_tokens": 30}),
        ("llama3", '{"harbour": "Oban' + "n" * 40, {"guided_json": TIDE, "max_tokens": 20}),
        ("llama3", '{"harbour": "' + "Oban, " * 40, {"guided_json": TIDE}),
        ("llama3", '{"parts": ["a", "b"], "eggs": "many"}', {"guided_json": ORDER}),
        ("hermes", CALL.replace("Öban", "Ö1 Ö2 Ö3 Ö4 Ö5 Ö6 Ö7 Ö8 Ö9"), {"tools": TOOLS}),
        (
            "glm_4_7",
            "So.<tool_call>tide<arg_key>harbour</arg_key><arg_value>Ö<</arg_value></tool_call>",
            {"tools": TOOLS},
        ),
        ("pythonic", "[order(parts=['a', 'b'], eggs=24), tide_now(), tide_now()]", {"tools": TOOLS}),
        ("hermes", f"<think>Hm</think>\n\n{CALL}", {"tools": TOOLS, "fields": True}),
        ("hermes", "\n".join(["So.", *[CALL] * 7]), {"tools": TOOLS, "on_max_tokens": "withhold"}),
        ("llama3", '{"harbour": "' + "Oban, " * 40, {"guided_json": TIDE, "on_max_tokens": "withhold"}),
        ("llama3", "[1.5, 3.459, 2]", {"guided_json": {"items": {"multipleOf": 0.01}}, "fields": True}),
        ("llama3", '{"parts": ["a", "a", "b"], "eggs": 25}', {"guided_json": ORDER, "fields": True}),
        ("llama3", '["Hi", true, "Ho"]', {"guided_json": QUOTES_OR_FLAGS, "fields": True}),
        *(
            ("mistral", seed, {"tools": TOOLS, "tool_choice": "required", "max_tokens": 90})
            for seed in range(6)
        ),
    ],
)
def test_a_choice_resumed_after_any_step_is_the_same(stage, family, script, fields):
    stage = stage(family) if family in TEMPLATES else stage("bare", tool_format=family)
    plan = stage.plan(**{"on_max_tokens": "close"} | fields)
    batches = [batch for batch in stage.generate(plan, script) if batch]
    sent, delivered = [], Delivered()
    token_ids = gist([event for batch in batches for event in batch])[1]
    assert stage.output[: len(token_ids)] == token_ids, "the model was fed other tokens than were sent"
    for batch in batches[:-1]:
        sent += batch
        for event in batch:
            delivered.add(event)
        if stage.loaded:
            (guide := Guide(stage.loaded)).replay(delivered.answer, None)
            assert guide.state.settled == len(delivered.answer), "a piece ends inside an open check"
        resumed = replace(plan, requests=[replace(plan.requests[0], delivered=(delivered,))])
        rest = [event for batch in stage.generate(resumed, script) for event in batch]
        assert gist(sent + rest) == gist([event for batch in batches for event in batch])
    assert sent
