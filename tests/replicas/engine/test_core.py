"""The rules of an answer, on a tiny random model that `logit_bias` steers."""

import json
import math
from collections import defaultdict
from dataclasses import replace

import pytest
import torch

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Literal, Regex, Schema
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.guiding.state import AnswerState
from replicas.events import Finish
from replicas.request import GenerationRequest, Sampling
from tests.replicas.engine.inline import InlineEngine, Job, joined, run
from tests.replicas.model.traffic import plain_model

END, MARK, PADDING = 256, 257, 258


def outcome(core, job):
    [events] = run(core, job)
    finish = events[-1]
    return "".join(joined(events, "text")), finish.reason, finish.constraint_status, finish.completion_tokens


A, B = ord("a"), ord("b")
CUT = {"on_max_tokens": "truncate"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"bias": {A: 50}}, ("a" * 8, "length", None, 8)),
        ({"bias": {END: 50}}, ("", "stop", None, 1)),
        ({"bias": {MARK: 50}}, ("", "length", None, 8)),
        ({"bias": {PADDING: 100, A: 50}}, ("a" * 8, "length", None, 8)),
        ({"bias": {END: 100, A: 50}, "min_tokens": 3}, ("aaa", "stop", None, 4)),
        ({"bias": {A: 50}, "stop": ("aa",)}, ("", "stop", None, 2)),
        ({"bias": {A: 50}, "stop": ("aa",), "min_tokens": 5}, ("aaa", "stop", None, 5)),
        ({"bias": {A: 50}, "stop": ("ab",)}, ("a" * 8, "length", None, 8)),
    ],
)
def test_how_free_text_ends(core, job, fields, expected):
    assert outcome(core, job(**fields)) == expected


@pytest.mark.parametrize(
    ("constraint", "fields", "expected"),
    [
        (Literal("abc"), {"bias": {END: 100, MARK: 100, B: 100}}, ("abc", "stop", "satisfied", 3)),
        (Literal("abc"), {"max_tokens": 3}, ("abc", "stop", "satisfied", 3)),
        (Literal("abc"), {"max_tokens": 2, **CUT}, ("ab", "length", "truncated", 2)),
        (Literal("abc"), {"min_tokens": 8}, ("abc", "stop", "satisfied", 3)),
        (Literal("abc"), {"stop": ("c",), **CUT}, ("ab", "stop", "truncated", 3)),
        (Literal("abc"), {"stop": ("b",)}, ("abc", "stop", "satisfied", 3)),
        (Regex("a{3}(bc)?"), {"bias": {B: 50}, "stop": ("a", "b")}, ("aaa", "stop", "satisfied", 4)),
        (
            Schema('{"type": "integer", "enum": [12, 123]}'),
            {"stop": ("3",), "bias": {ord("3"): 50}},
            ("123", "stop", "satisfied", 3),
        ),
        (Literal(""), {}, ("", "stop", "satisfied", 0)),
        (Regex("a+"), {"bias": {END: 50}}, ("a", "stop", "satisfied", 2)),
        (Regex("a+"), {"bias": {END: 50}, "min_tokens": 3}, ("aaa", "stop", "satisfied", 4)),
        (Regex("a+"), {"bias": {A: 50}, **CUT}, ("a" * 8, "length", "truncated", 8)),
        (Regex("a+"), {"bias": {A: 50}}, ("a" * 8, "length", "closed_early", 8)),
        (Regex("a+b"), {"bias": {A: 50}}, ("a" * 7 + "b", "length", "closed_early", 8)),
        (
            Regex("a+b"),
            {"bias": {A: 50}, "on_max_tokens": "close_as_stop"},
            ("a" * 7 + "b", "stop", "closed_early", 8),
        ),
        (Regex("a+"), {"bias": {END: 50}, "min_tokens": 8}, ("a" * 8, "stop", "satisfied", 8)),
        (
            Regex("a{1,12}"),
            {"bias": {A: 50}, "min_tokens": 20, "max_tokens": 20},
            ("a" * 12, "stop", "satisfied", 12),
        ),
    ],
)
def test_how_a_constrained_answer_ends(core, job, constraint, fields, expected):
    assert outcome(core, job(constraint, **fields)) == expected


def test_tokens_that_are_taken_back_leave_no_trace(core, settings, byte_vocabulary, job):
    schema = Schema(
        '{"type": "array", "items": {"type": "integer", "multipleOf": 7, "maximum": 999}, "minItems": 4}'
    )
    jobs = [job(schema, seed=seed, max_tokens=50, top_logprobs=0) for seed in range(6)]
    reference = InlineEngine(replace(settings, max_batch_size=1), byte_vocabulary)
    for each, events in zip(jobs, run(core, *jobs), strict=True):
        text, token_ids = "".join(joined(events, "text")), joined(events, "token_ids")
        assert all(item % 7 == 0 for item in json.loads(text))
        assert bytes(token_ids).decode() == text
        assert events[-1].completion_tokens == len(token_ids)
        # The pages that the answer left in the prefix cache hold what a fresh prefill computes.
        resumed = replace(
            each.request, prompt_ids=[*b"Hello", *token_ids[:-1]], max_tokens=1, top_logprobs=20
        )
        [fresh] = joined(run(reference, Job(resumed))[0], "logprobs")
        [kept] = joined(run(core, Job(resumed))[0], "logprobs")
        assert [each.logprob for each in kept.alternatives] == pytest.approx(
            [each.logprob for each in fresh.alternatives], abs=1e-4
        )


def test_a_prefix_space_is_dropped_only_from_a_text_of_its_own(settings, byte_vocabulary, job):
    core = InlineEngine(settings, replace(byte_vocabulary, adds_prefix_space=True))
    spaces = {"bias": {ord(" "): 50}, "max_tokens": 2}
    assert outcome(core, job(starts_text=True, **spaces))[0] == " "
    assert outcome(core, job(**spaces))[0] == "  "


@pytest.mark.parametrize(
    ("is_sentencepiece", "starts_text", "wanted", "tokens"),
    [
        (True, True, "Yes", b" Yes"),
        (True, True, " Yes", b"  Yes"),
        (False, True, "Yes", b"Yes"),
        (False, False, "Yes", b" Yes"),
        (False, False, " Yes", b" Yes"),
    ],
)
def test_a_natural_first_space_is_allowed_and_is_no_part_of_the_answer(
    settings, byte_vocabulary, is_sentencepiece, starts_text, wanted, tokens
):
    vocabulary = replace(byte_vocabulary, adds_prefix_space=is_sentencepiece)
    compiled = compile_constraint(Literal(wanted), vocabulary)
    core = InlineEngine(settings, vocabulary)
    sampling = Sampling(logit_bias={ord(" "): 50})
    roomy, tight = run(
        core,
        *(
            Job(
                GenerationRequest(list(b"Well?"), budget, sampling=sampling, starts_text=starts_text),
                compiled,
            )
            for budget in (30, compiled.verdict.min_budget)
        ),
    )
    assert bytes(joined(roomy, "token_ids")) == tokens
    assert "".join(joined(roomy, "text")) == "".join(joined(tight, "text")) == wanted


def test_logprobs_cover_the_allowed_tokens_and_ignore_the_bias(core, job):
    [events] = run(core, job(Regex("[ab]{8}"), bias={A: 100}, top_logprobs=20))
    logprobs = joined(events, "logprobs")
    assert [entry.token for entry in logprobs] == [b"a"] * 8
    for entry in logprobs:
        alternatives = {other.token: other.logprob for other in entry.alternatives}
        assert len(alternatives) == 2
        assert sum(map(math.exp, alternatives.values())) == pytest.approx(1, abs=1e-4)
        assert -math.inf < entry.logprob == alternatives[b"a"] < -1e-3


def test_free_text_has_logprobs_over_all_but_padding(core, settings, job):
    [events] = run(core, job(bias={A: 100}, max_tokens=1, top_logprobs=20))
    [entry] = joined(events, "logprobs")
    expected = (
        plain_model(settings.model_id)(torch.tensor([[*b"Hello"]])).logits[0, -1, :PADDING].log_softmax(0)
    )
    assert entry.logprob == pytest.approx(expected[A].item(), abs=1e-4)
    assert [each.logprob for each in entry.alternatives] == pytest.approx(
        expected.topk(20).values.tolist(), abs=1e-4
    )


def test_answers_do_not_depend_on_batch_chunks_or_preemption(core, settings, byte_vocabulary, job):
    jobs = [
        job(constraint, prompt=b"Hello" * (seed + 1), max_tokens=40, min_tokens=40, seed=seed, n=2)
        for seed, constraint in enumerate([None, Regex("[a-z]+"), None])
    ]
    five_pages = 5 * 16 * 256
    cramped = InlineEngine(replace(settings, kv_cache_bytes=five_pages, max_step_tokens=7), byte_vocabulary)
    for each, together in zip(jobs, run(cramped, *jobs), strict=True):
        [alone] = run(core, each)
        first, second = (joined(alone, "token_ids", choice) for choice in (0, 1))
        assert first != second
        assert [joined(together, "token_ids", choice) for choice in (0, 1)] == [first, second]


def test_a_repeated_prompt_reports_its_cached_tokens(core, job):
    finishes = [run(core, job(prompt=b"x" * 40))[0][-1] for _ in range(2)]
    assert [finish.cached_prompt_tokens for finish in finishes] == [0, 32]


@pytest.mark.parametrize(
    "fields", [{"prompt": []}, {"prompt": [270]}, {"max_tokens": 60}, {"bias": {270: 1}}, {"bias": {-1: 1}}]
)
def test_a_request_that_cannot_run_fails_alone(core, job, fields):
    failure, neighbour = run(core, job(**fields), job())
    assert isinstance(failure, ValueError)
    assert isinstance(neighbour[-1], Finish)


def test_an_answer_that_its_guide_rejects_fails_alone(core, job, byte_vocabulary):
    yes, no = (compile_constraint(Literal(text), byte_vocabulary) for text in ("yes", "no"))
    miscompiled = replace(yes, masks=no.masks)
    doomed = Job(job(n=3, max_tokens=50).request, miscompiled)
    failure, neighbour = run(core, doomed, job(bias={A: 50}, max_tokens=55))
    assert isinstance(failure, InvalidAnswerError)
    assert "".join(joined(neighbour, "text")) == "a" * 55


def test_only_a_satisfied_answer_must_pass_the_final_validator(core, job, monkeypatch):
    def reject(guide, text):
        raise InvalidAnswerError

    monkeypatch.setattr(AnswerState, "validate", reject)
    ended, complete, cut = run(
        core, job(Regex("a+"), bias={END: 50}), job(Literal("a")), job(Literal("abc"), max_tokens=2, **CUT)
    )
    assert isinstance(ended, InvalidAnswerError)
    assert isinstance(complete, InvalidAnswerError)
    assert cut[-1].constraint_status == "truncated"


def test_running_out_of_memory_fails_only_what_cannot_run_alone(core, job, monkeypatch):
    forward, output = core.runner._forward, torch.empty(12, 270)

    def cramped(batch):
        if len(batch.token_ids) > len(output):
            torch.empty(2**60, dtype=torch.uint8)
        return output[: len(batch.logit_rows)].copy_(forward(batch))  # one buffer, as a CUDA graph has

    jobs = [job(prompt=prompt) for prompt in (b"Hello", b"A long, long prompt", b"Hello you", b"Good day")]
    expected = [joined(run(core, each)[0], "token_ids") for each in (jobs[0], *jobs[2:])]
    monkeypatch.setattr(core.runner, "_forward", cramped)
    first, long, *others = run(core, *jobs)
    assert isinstance(long, MemoryError)
    assert [joined(events, "token_ids") for events in (first, *others)] == expected


def test_jobs_may_come_and_go_while_a_step_is_in_flight(settings, byte_vocabulary, job, runs_ahead):
    core = InlineEngine(replace(settings, optimisations=frozenset()), byte_vocabulary)
    staying, leaving, coming = (
        job(Regex("[A-z]{3} and [A-z]{3}"), seed=seed, max_tokens=20) for seed in range(3)
    )
    expected = [joined(events, "token_ids") for events in run(core, staying, coming)]
    core.add(leaving)
    core.add(staying)
    assert not core.step().events, "its tokens are still on the device"
    core.abort(leaving)
    core.add(coming)
    rest = defaultdict(list)
    while core.has_work:
        for each, events in core.step().events.items():
            rest[each] += events
    assert [joined(events, "token_ids") for events in rest.values()] == expected
    assert core.stats()["kv_cache_use"] == 0


def test_running_ahead_feeds_each_token_once_and_before_it_is_judged(
    settings, byte_vocabulary, job, runs_ahead
):
    core, fed = InlineEngine(replace(settings, optimisations=frozenset()), byte_vocabulary), []
    forward = core.runner._forward
    core.runner._forward = lambda batch: fed.append(batch.token_ids.tolist()) or forward(batch)
    [events] = run(core, job(Regex("[a-z]{6}!"), max_tokens=7))
    assert fed == [[*b"Hello"], *[[~0]] * 6]
    assert len(joined(events, "token_ids")) == 7


def test_forced_text_is_fed_with_the_token_before_it_and_has_no_logits(settings, byte_vocabulary, job):
    core, rows = (
        InlineEngine(replace(settings, optimisations=frozenset({"jump_forward"})), byte_vocabulary),
        [],
    )
    forward = core.runner._forward
    core.runner._forward = lambda batch: rows.append(len(batch.logit_rows)) or forward(batch)
    schema = Schema(
        '{"properties": {"harbour_name": {"const": 1}}, "required": ["harbour_name"], "type": "object"}',
        disable_any_whitespace=True,
    )
    [plain] = run(core, job(schema, max_tokens=40))
    steps = len(rows)
    [with_logprobs] = run(core, job(schema, max_tokens=40, top_logprobs=0))
    assert joined(plain, "token_ids") == joined(with_logprobs, "token_ids")
    assert steps <= 6 and len(rows) - steps == len(joined(plain, "token_ids"))


def test_stats_count_what_happened(core, job):
    run(core, job(Regex("a+b"), bias={A: 100}), job(bias={A: 100}, max_tokens=30))
    stats = core.stats()
    assert (stats["generated_tokens"], stats["early_closes"], stats["kv_cache_use"]) == (38, 1, 0)
    assert 0 < stats["accepted_draft_tokens"] <= stats["drafted_tokens"]


@pytest.mark.parametrize("seed", range(8))
def test_a_value_that_the_look_ahead_rewrites_may_end_with_the_end_token(core, job, seed):
    """The model wants a letter above all, so every digit overrules it."""
    text, *_ = outcome(
        core,
        job(
            Regex(r"\d{2,4}"),
            bias={END: 3} | dict.fromkeys(range(58, 256), 20),
            prompt=b"No. %d" % seed,
            seed=seed,
        ),
    )
    assert text.isdigit() and core.stats()["rewound_tokens"]
