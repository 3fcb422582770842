"""Drafts change how many steps an answer takes, and nothing else."""

import json
from dataclasses import replace

import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex, Schema
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.core import EngineCore
from replicas.engine.generation import Job
from replicas.events import Content
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES

FIELDS = {
    "harbour": {"enum": ["Oban harbour", "Vigo harbour"]},
    "lanes": {"type": "array", "items": {"enum": ["inner", "outer"]}, "uniqueItems": True},
    "eggs": {"type": "integer", "multipleOf": 7, "maximum": 99},
    "remark": {"type": "string"},
}
CONSTRAINTS = [
    Schema(json.dumps({"type": "object", "properties": FIELDS, "required": list(FIELDS)})),
    Regex(r"(tide is (high|low); ){2,9}"),
    Regex(r"(ebb |flow )+"),
]
SAMPLINGS = [
    Sampling(temperature=0),
    Sampling(temperature=1.3, top_p=0.9),
    Sampling(temperature=0.7, repetition_penalty=1.2, frequency_penalty=0.3, logit_bias={ord(" "): 3}),
]


def answers(settings, vocabulary, jobs):
    """Each choice's tokens and finish, all logprobs, and the number of steps."""
    core, steps = EngineCore(settings, vocabulary), 0
    results, logprobs = {}, {}
    for job in jobs:
        core.add(job)
    while core.has_work:
        progress, steps = core.step(), steps + 1
        assert not progress.failures
        for job, events in progress.events.items():
            for event in events:
                key = jobs.index(job), event.choice
                if isinstance(event, Content):
                    results.setdefault(key, []).extend(event.token_ids)
                    logprobs.setdefault(key, []).extend(each.logprob for each in event.logprobs)
                else:
                    results.setdefault(key, []).append(replace(event, cached_prompt_tokens=0))
    return results, [value for key in sorted(logprobs) for value in logprobs[key]], steps


@pytest.mark.parametrize(
    ("name", "constraint"), [*(("llama", each) for each in CONSTRAINTS), ("lfm2", CONSTRAINTS[0])]
)
def test_answers_are_the_same_with_and_without_drafts(tiny_model, byte_vocabulary, name, constraint):
    """A draw's noise depends only on its place, so equal answers for each seed mean equal distributions."""
    loaded = LoadedConstraint.unpack(compile_constraint(constraint, byte_vocabulary), byte_vocabulary)
    request = GenerationRequest(list(b"The tide is high in Oban harbour."), 90, n=2, top_logprobs=0)
    variants = [
        {},
        {"max_tokens": 66},
        {"stop": ("low",), "min_tokens": 20},
        {"on_max_tokens": "truncate", "max_tokens": 9},
    ]
    jobs = [
        Job(replace(request, sampling=sampling, seed=seed, **variant), loaded)
        for sampling in SAMPLINGS
        for seed, variant in enumerate(variants)
    ]
    # Few pages, so that drafts meet a full cache and preemption too.
    settings = EngineSettings(
        tiny_model(name, **ARCHITECTURES[name]),
        128,
        "float32",
        kv_cache_bytes=12 * 16 * 256,
        max_batch_size=2,
    )
    plain, plain_logprobs, plain_steps = answers(
        replace(settings, optimisations=frozenset({"fusion", "jump_forward"})), byte_vocabulary, jobs
    )
    drafted, drafted_logprobs, drafted_steps = answers(settings, byte_vocabulary, jobs)
    assert drafted == plain
    assert drafted_logprobs == pytest.approx(plain_logprobs, abs=1e-3)
    assert drafted_steps < plain_steps
