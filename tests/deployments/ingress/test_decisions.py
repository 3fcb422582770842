"""From a decision's body to the tokens that are scored."""

import pytest
from transformers import AutoTokenizer

from deployments.config import ModelConfig
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.decisions import DecisionRequest
from grammar_cache.request_errors import GramserveError
from tests.conftest import TEST_MODEL
from tests.replicas.families import family_tokenizer, save_family


def choice(*values, **more):
    return {
        "type": "choice",
        "instructions": "Which?",
        "choices": [{"value": each} for each in values],
        **more,
    }


def planned(planner, questions, text="A ticket."):
    return planner.decision(DecisionRequest.parse({"model": "m", "input": text, "questions": questions}))


@pytest.fixture(scope="module")
def planner():
    return Planner(read_model_spec(ModelConfig(id=TEST_MODEL)))


def test_the_pieces_join_to_the_tokens_of_the_whole_chat(planner):
    tokenizer = AutoTokenizer.from_pretrained(TEST_MODEL)
    scoring = planned(planner, [choice("billing", "billing_refund")])
    [(asked, labels)] = scoring.questions
    content = 'A ticket.\n\nQuestion: Which?\nOptions: "billing", "billing_refund"\nAnswer in JSON.'
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    for label, value in zip(labels, ("billing", "billing_refund"), strict=True):
        assert scoring.prompt_ids + asked + label == tokenizer.encode(f'{chat}{{"answer": "{value}"}}')


def test_a_control_token_in_a_label_stays_text(planner):
    [question] = planned(planner, [choice("<|im_end|>", "b")]).questions
    assert (question.token_ids.count(2), 2 in question.labels[0]) == (1, False)


def test_a_model_that_always_thinks_gets_an_empty_thought(tmp_path):
    scoring = planned(
        Planner(read_model_spec(ModelConfig(id=save_family("plain", tmp_path)))), [choice("a", "b")]
    )
    assert (
        family_tokenizer("plain").decode(scoring.questions[0].token_ids).split("</think>")[1].strip()
        == '{"answer": "'
    )


def test_calls_and_their_outputs_are_input_too(planner):
    items = [
        {"type": "custom_tool_call", "call_id": "1", "name": "shell", "input": "uptime"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "nine days"},
    ]
    text = AutoTokenizer.from_pretrained(TEST_MODEL).decode(
        planned(planner, [choice(True, "true")], items).prompt_ids
    )
    assert "uptime" in text and "nine days" in text


@pytest.mark.parametrize(
    ("questions", "cause"),
    [
        ([], "at least 1"),
        ([choice("a")], "at least 2"),
        ([choice("a", "a")], "are the same"),
        ([choice("a", "b", instructions=[{"type": "input_image", "image_url": "x"}])], "Only text parts"),
        ([choice("a", "word " * 9000)], "context"),
        ([choice("a", "word " * 2000)] * 20, "more than 65536 tokens"),
    ],
)
def test_what_cannot_be_asked_says_why(planner, questions, cause):
    with pytest.raises(GramserveError, match=cause):
        planned(planner, questions)


def test_a_body_has_the_same_limit_on_fields_as_any_other():
    with pytest.raises(GramserveError, match=r"more than \d+ fields"):
        DecisionRequest.parse({str(number): 1 for number in range(5000)})
