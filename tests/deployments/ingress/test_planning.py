import json
from pathlib import Path

import pytest

from deployments.config import ModelConfig
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.chat import ChatRequest
from deployments.wire.completions import CompletionRequest
from grammar_cache.constraint import Schema
from grammar_cache.request_errors import GramserveError
from replicas.request import Sampling
from tests.conftest import TEST_MODEL
from tests.replicas.families import save_family


@pytest.fixture(scope="module")
def planner():
    return Planner(read_model_spec(ModelConfig(id=TEST_MODEL, max_model_len=2000, schema_in_prompt=True)))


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


def test_prompts_share_a_group_and_carry_their_priority(planner):
    first, second = complete(planner, prompt=["a", "b"], priority=-3)
    assert first.group_id == second.group_id != complete(planner)[0].group_id
    assert first.priority == -3


def test_each_pair_of_salt_and_cache_key_is_a_tenant_of_its_own(planner):
    pairs = [(None, None), ("a", None), (None, "a"), ("a", "b"), ("ab", None), ("b", "a")]
    salts = [
        complete(planner, cache_salt=salt, prompt_cache_key=key)[0].cache_salt for salt, key in pairs * 2
    ]
    assert salts[: len(pairs)] == salts[len(pairs) :]
    assert len(set(salts)) == len(pairs)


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


def chat(planner, **fields):
    request = ChatRequest.parse({"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields})
    return planner.chat(request, request.constraint("refuse"))


WRAPPER = {"name": "n", "description": "The depth in fathoms", "schema": {"type": "number"}}


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": WRAPPER}},
        {"text": {"format": {"type": "json_schema", **WRAPPER}}},
        {"json_schema": json.dumps(WRAPPER)},
    ],
)
def test_the_description_beside_a_schema_is_shown(planner, vocabulary, fields):
    [request] = chat(planner, **fields).requests
    assert b"The depth in fathoms" in b"".join(map(vocabulary.text, request.prompt_ids))


def test_a_sketch_is_left_out_where_it_would_crowd_out_the_answer(planner):
    def budget(words, **fields):
        plan = chat(planner, schema_in_prompt="auto", guided_json={"description": "Deep " * words}, **fields)
        return plan.requests[0].max_tokens

    assert budget(1500, max_tokens=600) == 600 and budget(700, max_tokens=1900) == 1900
    assert budget(300, max_tokens=1900) < 1900 == budget(300, max_tokens=1900, min_tokens=1800)


@pytest.mark.parametrize(
    ("declared", "config", "asked", "expected"),
    [
        ({}, {}, {}, Sampling()),
        ({"temperature": 0.6, "top_k": 20, "top_p": None}, {}, {}, Sampling(0.6, top_k=20)),
        ({"temperature": 0.6, "top_k": 20}, {"top_k": 0, "min_p": 0.1}, {}, Sampling(0.6, min_p=0.1)),
        ({"temperature": 0.6}, {"top_p": 0.5}, {"temperature": 1, "top_p": None}, Sampling(1, 0.5)),
        ({"do_sample": False, "temperature": 0.6}, {}, {}, Sampling(0)),
        ({"temperature": 2.5}, {"top_p": 0.5}, {}, Sampling(top_p=0.5)),
    ],
)
def test_sampling_comes_from_the_request_the_config_or_the_model(tmp_path, declared, config, asked, expected):
    folder = save_family("plain", tmp_path)
    Path(folder, "generation_config.json").write_text(json.dumps(declared))
    planner = Planner(read_model_spec(ModelConfig(id=folder, sampling=config)))
    assert chat(planner, **asked).requests[0].sampling == complete(planner, **asked)[0].sampling == expected


@pytest.mark.parametrize(
    ("default", "asked", "orders"),
    [(None, None, ("any", "required")), ("schema", None, ("schema",) * 2), ("schema", "any", ("any",) * 2)],
)
def test_the_key_order_of_calls_and_answers(planner, default, asked, orders):
    fields = {
        "tools": [{"name": "f"}],
        "structured_outputs": {"json": {"type": "object"}, "key_order": asked},
    }
    request = ChatRequest.parse({"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields})
    calls = request.with_calls(request.constraint("refuse", default), planner.call_format, default)
    assert (calls.tools[0].parameters.key_order, calls.otherwise.key_order) == orders


def test_a_template_that_only_the_processor_has_is_used(tmp_path):
    folder = save_family("bare", tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "{{ messages[0].content }}?"}))
    request = ChatRequest.parse({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
    [planned] = Planner(read_model_spec(ModelConfig(id=folder))).chat(request, None).requests
    assert planned.prompt_ids == list(b"Hi?")
