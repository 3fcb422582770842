"""Drafts change how many steps an answer takes, and nothing else."""

import json
import random
from contextlib import nullcontext
from dataclasses import replace

import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex, Schema
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.core import EngineCore
from replicas.engine.job import Job
from replicas.engine.overlap import Overlap
from replicas.events import Delta
from replicas.model.backends.cpu.backend import CpuBackend
from replicas.request import GenerationRequest, Sampling, ThinkingRule
from replicas.settings import EngineSettings
from tests.replicas.engine.runs import joined, run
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
                if isinstance(event, Delta):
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


@pytest.fixture
def settings(tiny_model):
    return EngineSettings(tiny_model(), 128, "float32", kv_cache_bytes=1 << 20)


def test_earlier_answers_are_drafts_within_their_salt(settings, byte_vocabulary):
    constraint = compile_constraint(Regex("([a-z]{6} ){8}"), byte_vocabulary)
    loaded = LoadedConstraint.unpack(constraint, byte_vocabulary)
    core = EngineCore(replace(settings, optimisations=frozenset({"earlier_answers"})), byte_vocabulary)

    def answer(salt):
        before = core.stats().get("accepted_draft_tokens", 0)
        [events] = run(core, Job(GenerationRequest(list(b"Tide"), 60, seed=1, cache_salt=salt), loaded))
        return joined(events, "token_ids"), core.stats().get("accepted_draft_tokens", 0) - before

    texts, accepted = zip(*map(answer, (b"one", b"one", b"other")), strict=True)
    assert texts[0] == texts[1] == texts[2]
    assert accepted[0] == accepted[2] < accepted[1] - 20


def test_thoughts_are_drafted_too(settings, byte_vocabulary):
    loaded = LoadedConstraint.unpack(compile_constraint(CONSTRAINTS[1], byte_vocabulary), byte_vocabulary)
    rule = ThinkingRule((), tuple(b"</t>"), (), "</t>", limit=50)
    request = GenerationRequest(
        list(b"Tide"), 100, sampling=Sampling(0, logit_bias={ord("a"): 50}), thinking=rule
    )
    jobs = [Job(request, loaded)]
    plain, _, plain_steps = answers(
        replace(settings, optimisations=frozenset({"jump_forward"})), byte_vocabulary, jobs
    )
    only_lookup = frozenset({"jump_forward", "prompt_lookup"})
    drafted, _, drafted_steps = answers(replace(settings, optimisations=only_lookup), byte_vocabulary, jobs)
    assert drafted == plain
    assert drafted_steps < plain_steps - 30


class Queued:
    """A step on a device that is never behind."""

    def end_forward(self):
        pass

    def end(self):
        pass

    def results(self):
        return nullcontext(0.0)


@pytest.mark.parametrize("name", ["llama", "lfm2"])
def test_answers_are_the_same_when_the_batch_runs_in_halves(tiny_model, byte_vocabulary, monkeypatch, name):
    loaded = LoadedConstraint.unpack(compile_constraint(CONSTRAINTS[0], byte_vocabulary), byte_vocabulary)
    request = GenerationRequest(list(b"The tide is high in Oban harbour."), 80, top_logprobs=0)
    jobs = [Job(replace(request, seed=seed, n=1 + seed % 2), loaded if seed else None) for seed in range(5)]
    folder = tiny_model(name, **ARCHITECTURES[name])
    settings = EngineSettings(folder, 128, "float32", kv_cache_bytes=16 * 16 * 256, max_batch_size=4)
    whole, whole_logprobs, whole_steps = answers(settings, byte_vocabulary, jobs)
    chance = random.Random(0)
    monkeypatch.setattr(CpuBackend, "begin_step", lambda _: Queued())
    monkeypatch.setattr(Overlap, "pays", lambda _, sequences: sequences > 1 and chance.random() < 0.9)
    halved, halved_logprobs, halved_steps = answers(settings, byte_vocabulary, jobs)
    assert halved == whole
    assert halved_logprobs == pytest.approx(whole_logprobs, abs=1e-3)
    assert halved_steps > whole_steps
