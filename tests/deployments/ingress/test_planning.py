import pytest

from deployments.config import ModelConfig
from deployments.errors import GramserveError
from deployments.ingress.planning import Planner
from deployments.model.spec import read_model_spec
from deployments.wire.chat import ChatRequest
from deployments.wire.completions import CompletionRequest
from grammar_cache.constraint import Schema
from tests.conftest import DEFAULT_MODEL


@pytest.fixture(scope="module")
def planner():
    return Planner(read_model_spec(ModelConfig(id=DEFAULT_MODEL, max_model_len=2000, schema_in_prompt=True)))


def complete(planner, **fields):
    request = CompletionRequest.parse({"model": "m", "prompt": [5] * 10, **fields})
    return planner.completion(request, None).requests


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({}, 1024),
        ({"max_tokens": 7}, 7),
        ({"max_tokens": 10**30}, 1990),
        ({"prompt": [5] * 1999}, 1),
        ({"min_tokens": 1500}, 1500),
    ],
)
def test_the_budget_fits_the_context(planner, fields, budget):
    assert complete(planner, **fields)[0].max_tokens == budget


def test_prompts_get_seeds_of_their_own_unless_one_is_given(planner):
    assert len({request.seed for request in complete(planner, prompt=["a", "a"])}) == 2
    assert [request.seed for request in complete(planner, prompt=["a", "a"], seed=0)] == [0, 0]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": ""},
        {"prompt": []},
        {"prompt": [-1]},
        {"prompt": [49152]},
        {"prompt": [5] * 2000},
        {"logit_bias": {"49152": 1}},
        {"min_tokens": 9, "max_tokens": 8},
    ],
)
def test_what_does_not_fit_the_model_is_refused(planner, fields):
    with pytest.raises(GramserveError) as caught:
        complete(planner, **fields)
    assert (caught.value.status, caught.value.param) == (400, next(iter(fields)))


def test_a_request_overrides_the_models_schema_in_prompt(planner):
    def prompt_length(constraint, **fields):
        request = ChatRequest.parse({"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields})
        return len(planner.chat(request, constraint).requests[0].prompt_ids)

    schema = Schema('{"type":"number"}')
    assert prompt_length(schema) > prompt_length(schema, schema_in_prompt=False) == prompt_length(None)
