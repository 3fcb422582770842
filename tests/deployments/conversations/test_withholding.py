"""By default, a value that the budget, a loop cut or a substitution changed reaches no client."""

import pytest

from tests.deployments.conversations.test_fields import NUMBER, holding
from tests.deployments.conversations.test_repetition import LOOP
from tests.deployments.conversations.tools import TIDE

TOTAL = '{"a": 1299.50}'


@pytest.mark.parametrize(
    ("script", "fields", "status"),
    [
        (TOTAL, {"guided_json": holding(NUMBER), "max_tokens": 10}, "closed_early"),
        ("1299.50", {"guided_json": NUMBER, "max_tokens": 3}, "closed_early"),
        ("1299.50", {"guided_regex": "[0-9.]+", "max_tokens": 3}, "closed_early"),
        (LOOP, {"guided_json": TIDE}, "closed_early"),
        ('{"a": ' + "1234567" * 13 + "}", {"guided_json": holding({"type": "integer"})}, "substituted"),
        ('{"a": "23:59:60Z"}', {"guided_json": holding({"format": "time"})}, "substituted"),
        ("[" * 70 + "]" * 70, {"guided_json": {"type": "array"}}, "substituted"),
    ],
)
def test_a_changed_answer_is_withheld_unless_it_is_asked_for(stage, script, fields, status):
    whole, chunks = stage("bare").run(script, fields=True, **fields)
    [choice], last = whole["choices"], chunks[-1]["choices"][0]
    assert (choice["message"]["content"], choice["fields"]) == ("", [])
    assert (choice["finish_reason"], choice["constraint_status"]) == ("length", status)
    assert (last["finish_reason"], last["constraint_status"]) == ("length", status)
    streamed = "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)
    assert script.startswith(streamed)
    assert "guided_regex" in fields or "1" not in streamed, "a number was begun"

    [closed] = stage("bare").run(script, on_max_tokens="close", **fields)[0]["choices"]
    assert closed["message"]["content"] not in ("", script)
    assert (closed["finish_reason"], closed["constraint_status"]) == ("length", status)


def test_an_answer_that_just_fits_is_not_withheld(stage):
    script, schema = '{"a":"one","b":"two","c":"three"}', {"required": ["a", "b", "c"]}
    [choice] = stage("bare").run(script, guided_json=schema, max_tokens=len(script))[0]["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (script, "stop")


def test_a_withheld_response_has_no_item_to_parse(stage):
    text = {"format": {"type": "json_schema", "name": "total", "schema": holding(NUMBER)}}
    whole, chunks = stage("bare").run(TOTAL, input="Hi", text=text, max_output_tokens=10)
    assert (whole["status"], whole["output"]) == ("incomplete", [])
    assert chunks[-1]["type"] == "response.incomplete"
