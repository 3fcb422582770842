"""What happens when a rambling model meets `max_tokens`, in each mode."""

import openai
import pytest
from pydantic import BaseModel

from tests.e2e.bodies import chat


class Marked(BaseModel):
    essay: str
    grade: int


@pytest.fixture
def ramble(vocabulary):
    """A request whose model would never close the essay."""
    bias = {vocabulary.tokens.index(b" knot"): 40}
    return chat("Describe every knot you know.", logit_bias=bias, max_tokens=24)


def test_under_close_parse_raises_with_the_closed_answer(client, ramble):
    with pytest.raises(openai.LengthFinishReasonError) as raised:
        client.chat.completions.parse(**ramble, response_format=Marked, extra_body={"on_max_tokens": "close"})
    [choice] = raised.value.completion.choices
    assert choice.constraint_status == "closed_early"
    assert "knot knot" in Marked.model_validate_json(choice.message.content).essay
    assert raised.value.completion.usage.completion_tokens <= 24


def test_close_as_stop_parses_and_streams_the_same(client, ramble):
    fields = {"response_format": Marked, "extra_body": {"on_max_tokens": "close_as_stop"}, "stop": ["knot"]}
    [whole] = client.chat.completions.parse(**ramble, **fields).choices
    with client.chat.completions.stream(**ramble, **fields) as stream:
        [streamed] = stream.get_final_completion().choices
    assert (whole.finish_reason, whole.constraint_status) == ("stop", "closed_early")
    assert (streamed.finish_reason, streamed.message.constraint_status) == ("stop", "closed_early")
    assert "knot" in whole.message.parsed.essay
    assert streamed.message.parsed == whole.message.parsed


def test_a_budget_below_the_least_is_refused_unless_the_caller_truncates(http, ramble):
    body = ramble | {"guided_json": Marked.model_json_schema()}
    least = http.post("/v1/constraints/check", json=body).json()["min_budget"]
    tight, short, cut = (
        http.post("/v1/chat/completions", json=body | fields)
        for fields in (
            {"max_tokens": least, "on_max_tokens": "close"},
            {"max_tokens": least - 1},
            {"max_tokens": least - 1, "on_max_tokens": "truncate"},
        )
    )
    assert least <= 16
    Marked.model_validate_json(tight.json()["choices"][0]["message"]["content"])
    assert (short.status_code, short.json()["error"]["code"]) == (400, "budget_too_small")
    assert f"at least {least} tokens" in short.json()["error"]["message"]
    [choice] = cut.json()["choices"]
    assert (choice["finish_reason"], choice["constraint_status"]) == ("length", "truncated")
