"""Decisions and prompt logprobs, with the OpenAI SDK and a real model."""

import openai
import pytest
import torch
from pytest import approx
from transformers import AutoTokenizer

from tests.conftest import TEST_MODEL
from tests.replicas.model.traffic import plain_model

TEAMS = [
    {"value": "billing"},
    {"value": "billing_refund", "description": "Money back"},
    {"value": "true"},
    {"value": True},
]
QUESTIONS = [
    {"type": "predicate", "name": "angry", "instructions": "Is the customer angry?"},
    {"type": "choice", "instructions": [{"type": "input_text", "text": "Which team?"}], "choices": TEAMS},
    {"type": "score", "instructions": "How urgent?", "levels": [{"label": "low"}, {"label": "<|im_end|>"}]},
]


def test_every_option_gets_a_probability(client, handle):
    ticket = [
        {"role": "user", "content": [{"type": "input_json", "data": {"text": "I want my money back!"}}]}
    ]
    decision = client.decisions.create(model="smol", input=ticket, questions=QUESTIONS)
    type(decision).model_validate(decision.to_dict())
    angry, team, urgency = decision.answers
    assert (angry.name, 0 < angry.probability < 1) == ("angry", True)
    assert [each.value for each in team.probabilities] == [each["value"] for each in TEAMS]
    assert sum(each.probability for each in team.probabilities) == approx(1)
    assert team.confidence == next(
        each.probability for each in team.probabilities if each.value == team.choice
    )
    assert urgency.score == approx(urgency.probabilities[1].probability)
    again = handle.decide.remote({"model": "smol", "input": ticket, "questions": QUESTIONS}).result()
    assert again["answers"] == decision.to_dict()["answers"]
    assert again["usage"]["input_tokens_details"]["cached_tokens"] > 0


def test_an_input_too_long_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        client.decisions.create(model="smol", input="word " * 9000, questions=QUESTIONS)


def test_echo_scores_prompts_as_evaluation_harnesses_ask(client):
    prompts = ["The capital of France is Paris", "Hi"]
    asked = {"model": "smol", "prompt": prompts, "echo": True, "logprobs": 1, "temperature": 0}
    first, second = client.completions.create(
        **asked, max_tokens=0, extra_body={"prompt_logprobs": 2}
    ).choices
    ids = AutoTokenizer.from_pretrained(TEST_MODEL).encode(prompts[0])
    with torch.inference_mode():
        expected = (
            plain_model(TEST_MODEL)(torch.tensor([ids]))
            .logits[0]
            .log_softmax(1)[range(len(ids) - 1), ids[1:]]
        )
    assert (first.text, second.text, second.logprobs.token_logprobs) == (*prompts, [None])
    assert first.logprobs.token_logprobs[1:] == approx(expected.tolist(), abs=0.3)
    assert [
        first.text[at:][: len(t)]
        for at, t in zip(first.logprobs.text_offset, first.logprobs.tokens, strict=True)
    ] == first.logprobs.tokens
    assert first.prompt_logprobs[0] is None
    assert first.prompt_logprobs[-1][str(ids[-1])] == {
        "logprob": first.logprobs.token_logprobs[-1],
        "rank": 1,
        "decoded_token": " Paris",
    }
    [whole] = client.completions.create(**asked | {"prompt": ids}, max_tokens=3).choices
    chunks = [
        chunk.choices[0]
        for chunk in client.completions.create(**asked | {"prompt": ids}, max_tokens=3, stream=True)
    ]
    assert "".join(chunk.text for chunk in chunks) == whole.text == "".join(whole.logprobs.tokens)
    assert whole.logprobs.text_offset[len(ids)] == len(prompts[0])
