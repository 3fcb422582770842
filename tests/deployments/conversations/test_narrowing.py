"""`source_spans` and truncation leave quotes and sources only a part of the request."""

import json

import pytest

from deployments.sources.narrowing import within_kept_text
from deployments.sources.passages import Passage
from deployments.wire.completions import CompletionRequest
from deployments.wire.messages import MessagesRequest
from grammar_cache.errors import ConstraintError
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.test_quotes import QUOTE, said

ORDER = "They look like PO-12345. Invoice: PO-777, 12 crates"
NUMBER = QUOTE | {"pattern": r"^PO-\d+$"}


def span(start, end, message=0):
    return {"message": message, "start": start, "end": end}


@pytest.mark.parametrize(
    "body", [{"messages": said(ORDER)}, {"input": ORDER}, {"api": MessagesRequest, "messages": said(ORDER)}]
)
def test_quotes_and_sources_come_only_from_the_spans(stage, body):
    schema = {"prefixItems": [{"type": "string"}, NUMBER], "minItems": 2, "maxItems": 2, "type": "array"}
    body = body | {"guided_json": schema, "fields": True, "max_tokens": 60}
    reply = stage("bare").run('["look", "PO-12345"]', source_spans=[span(36, 51), span(34, 38)], **body)[0]
    *fields, _end = reply.get("choices", [reply])[0]["fields"]
    assert [each.get("source") for each in fields] == [None, span(34, 40) | {"text": "PO-777"}]


def test_no_spans_leave_nothing_to_quote(stage):
    with pytest.raises(ConstraintError, match="no text to come from"):
        stage("bare").run(0, guided_json=QUOTE, source_spans=[])


@pytest.mark.parametrize("wrong", [span(0, 3), span(2, 1), span(0, 1, 1), span(-1, 1), span(0, 1) | {"a": 1}])
def test_a_span_outside_the_text_is_refused(stage, wrong):
    with pytest.raises(GramserveError, match=r"`source_spans\.1"):
        stage("bare").plan(source_spans=[span(0, 2), wrong])


@pytest.mark.parametrize("family", ["bare", "hermes"])
def test_only_what_truncation_keeps_is_left(stage, family):
    speaker, texts = stage(family), ["ash 1250\n\n  élan fir ", "ok", "gum 東京\nivy"]
    messages = [*said(texts[0]), {"role": "assistant", "content": texts[1]}, *said(texts[2])]
    whole = speaker.plan(messages=messages).requests[0].prompt_ids
    for count in range(1, len(whole) + 1):
        plan = speaker.plan(messages=messages, truncate_prompt_tokens=count)
        kept, passages = speaker.tokenizer.decode(whole[-count:]), plan.asked.source_passages()
        assert all(texts[each.message][each.offset :] == each.text for each in passages)
        words = ["ash", "1250", "élan", "fir", "gum", "東京" if "東" in kept else "京", "ivy"]
        assert " ".join(plan.requests[0].quotable).split() == [each for each in words if each in kept]


def test_a_source_keeps_its_offsets_after_a_cut(stage):
    body = {"messages": said("elm " + "- " * 50 + "oak"), "guided_json": {"type": "array"}, "fields": True}
    reply = stage("bare").run('["elm", "oak"]', truncate_prompt_tokens=60, schema_in_prompt=False, **body)[0]
    sources = [each.get("source") for each in reply["choices"][0]["fields"][:-1]]
    assert sources == [None, span(104, 107) | {"text": "oak"}]


def test_a_message_that_the_template_wrote_as_json_is_followed():
    text = 'first "row"\nsecond "rów"\nthird'
    [left] = within_kept_text([Passage(0, "user", "gone"), Passage(1, "tool", text)], json.dumps(text)[4:])
    assert left.text == text.removeprefix("first")


def test_each_prompt_of_a_completion_is_narrowed(stage):
    def quotable(**body):
        request = CompletionRequest.parse({"prompt": ["ash elm fir", "gum ivy"], **body})
        return [each.quotable for each in stage("bare").planner.completion(request, None).requests]

    assert quotable(truncate_prompt_tokens=8) == [(" elm fir",), ("gum ivy",)]
    assert quotable(truncate_prompt_tokens=7, source_spans=[span(0, 7)]) == [("elm",), ()]
    with pytest.raises(GramserveError, match="echoed"):
        quotable(truncate_prompt_tokens=7, source_spans=[span(0, 7)], echo=True)
