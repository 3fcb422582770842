"""Drafts, running ahead and late workers change how many steps an answer takes, and nothing else."""

import json
import random
from dataclasses import replace

import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex, Schema
from replicas.events import Delta
from replicas.model.backends.cpu.backend import CpuBackend
from replicas.request import GenerationRequest, Sampling, ThinkingRule
from replicas.settings import EngineSettings
from tests.replicas.engine.inline import InlineEngine, Job, joined, run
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


def answers(settings, vocabulary, jobs, **options):
    """Each choice's tokens and finish, all logprobs, and the number of steps."""
    core, steps = InlineEngine(settings, vocabulary, **options), 0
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
    compiled = compile_constraint(constraint, byte_vocabulary)
    request = GenerationRequest(list(b"The tide is high in Oban harbour."), 90, n=2, top_logprobs=0)
    variants = [
        {},
        {"max_tokens": 66},
        {"stop": ("low",), "min_tokens": 20},
        {"on_max_tokens": "truncate", "max_tokens": 9},
    ]
    jobs = [
        Job(replace(request, sampling=sampling, seed=seed, **variant), compiled)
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
    compiled = constraint
    core = InlineEngine(replace(settings, optimisations=frozenset({"earlier_answers"})), byte_vocabulary)

    def answer(salt):
        before = core.stats().get("accepted_draft_tokens", 0)
        [events] = run(core, Job(GenerationRequest(list(b"Tide"), 60, seed=1, cache_salt=salt), compiled))
        return joined(events, "token_ids"), core.stats().get("accepted_draft_tokens", 0) - before

    texts, accepted = zip(*map(answer, (b"one", b"one", b"other")), strict=True)
    assert texts[0] == texts[1] == texts[2]
    assert accepted[0] == accepted[2] < accepted[1] - 20


def test_thoughts_are_drafted_too(settings, byte_vocabulary):
    compiled = compile_constraint(CONSTRAINTS[1], byte_vocabulary)
    rule = ThinkingRule((), tuple(b"</t>"), (), "</t>", limit=50)
    request = GenerationRequest(
        list(b"Tide"), 100, sampling=Sampling(0, logit_bias={ord("a"): 50}), thinking=rule
    )
    jobs = [Job(request, compiled)]
    plain, _, plain_steps = answers(
        replace(settings, optimisations=frozenset({"jump_forward"})), byte_vocabulary, jobs
    )
    only_lookup = frozenset({"jump_forward", "prompt_lookup"})
    drafted, _, drafted_steps = answers(replace(settings, optimisations=only_lookup), byte_vocabulary, jobs)
    assert drafted == plain
    assert drafted_steps < plain_steps - 30


@pytest.mark.parametrize("name", ["llama", "mistral", "phi3", "lfm2"])
@pytest.mark.parametrize(("lateness", "has_drafts"), [(0, False), (0.4, False), (0.4, True)])
def test_answers_are_the_same_when_steps_run_ahead_of_their_verdicts(
    tiny_model, byte_vocabulary, monkeypatch, name, lateness, has_drafts
):
    """Windows, LongRoPE and recurrent state each have their own rule for a row that was fed too soon."""
    compiled = compile_constraint(CONSTRAINTS[0], byte_vocabulary)
    request = GenerationRequest(list(b"The tide is high in Oban harbour."), 80)
    jobs = [
        Job(
            replace(
                request, seed=seed, n=1 + seed % 2, sampling=sampling, top_logprobs=0 if seed % 2 else None
            ),
            compiled if seed else None,
        )
        for seed, sampling in enumerate([*SAMPLINGS, Sampling()])
    ]
    folder = tiny_model(name, **ARCHITECTURES[name])
    settings = EngineSettings(
        folder, 128, "float32", kv_cache_bytes=20 * 16 * 256, max_batch_size=4, max_step_tokens=32
    )
    if not has_drafts:
        settings = replace(settings, optimisations=frozenset({"fusion", "jump_forward"}))
    in_turn, in_turn_logprobs, _ = answers(settings, byte_vocabulary, jobs)
    chance = random.Random(0)
    monkeypatch.setattr(CpuBackend, "is_asynchronous", True)
    ahead, ahead_logprobs, _ = answers(
        settings, byte_vocabulary, jobs, is_late=lambda: chance.random() < lateness
    )
    assert ahead == in_turn
    assert ahead_logprobs == pytest.approx(in_turn_logprobs, abs=1e-3)
