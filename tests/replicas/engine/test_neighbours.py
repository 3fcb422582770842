"""What one job does to the others in its batch."""

import time
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import psutil
import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex
from grammar_cache.errors import TooSlowError
from grammar_cache.grammar.parser import Parser
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.core import EngineCore
from replicas.engine.job import Job
from replicas.events import Finish
from replicas.request import Delivered
from tests.replicas.engine.runs import joined, run

A = ord("a")
WORDS = Regex("[A-z]{12} and [A-z]{12}")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("replicas.engine.core.MASK_WAIT_S", 0.02)


@pytest.fixture
def stuck_job(job, byte_vocabulary):
    """After "b", its masks follow a grammar that xgrammar can read in too many ways to ever finish."""
    levels = "\n".join(f"e{i} ::= e{i + 1}{{1,100}}" for i in range(8))
    masks = f'root ::= "0b" e0 "!"\n{levels}\ne8 ::= [a-z]'
    compiled = replace(compile_constraint(Regex("b[a-z]{50}!"), byte_vocabulary), masks=masks)
    request = job(max_tokens=55, starts_text=True).request
    return Job(request, LoadedConstraint.unpack(compiled, byte_vocabulary))


def mask_process(core):
    return core._mask_client._child._process


def steps_of(core, *jobs):
    for each in jobs:
        core.add(each)
    steps = []
    while core.has_work:
        steps.append(core.step())
    return steps


def test_a_mask_that_never_comes_fails_alone_and_its_work_stops(
    settings, byte_vocabulary, job, stuck_job, impatient, monkeypatch
):
    monkeypatch.setattr("replicas.masking.client.MASK_LIMIT_S", 0.3)
    core = EngineCore(settings, byte_vocabulary)
    [expected] = run(core, neighbour := job(WORDS, max_tokens=40))
    first_process, failures, served_meanwhile = mask_process(core), {}, []
    core.add(stuck_job)
    while not failures:
        core.add(neighbour)
        events = []
        while not (events and isinstance(events[-1], Finish)):
            progress = core.step()
            events, failures = events + progress.events[neighbour], failures | progress.failures
        served_meanwhile.append(joined(events, "token_ids"))
    assert list(failures) == [stuck_job] and isinstance(failures[stuck_job], TooSlowError)
    assert len(served_meanwhile) > 1
    assert all(each == joined(expected, "token_ids") for each in served_meanwhile)
    assert not first_process.is_running()


def test_a_late_mask_holds_up_nobody_and_changes_no_answer(core, job, impatient):
    late, free = job(WORDS, max_tokens=40, n=2), job(bias={A: 100})
    [expected] = run(core, late)
    core.add(late)
    events = []
    for step in count():
        if not core.has_work:
            break
        if step % 3 == 0:
            mask_process(core).suspend()
            core.add(free)
            finished = False
            while not finished:
                progress = core.step()
                events += progress.events[late]
                finished = any(isinstance(event, Finish) for event in progress.events[free])
            mask_process(core).resume()
        events += core.step().events[late]
    for choice in (0, 1):
        assert joined(events, "token_ids", choice) == joined(expected, "token_ids", choice)


def test_answers_outlive_the_mask_process(core, job):
    jobs = [job(WORDS, max_tokens=40, seed=seed) for seed in range(3)]
    expected, events = run(core, *jobs), {each: [] for each in jobs}
    for each in jobs:
        core.add(each)
    for step in count(1):
        if not core.has_work:
            break
        if step % 5 == 0:
            mask_process(core).kill()
        for each, news in core.step().events.items():
            events[each] += news
    assert [joined(each, "token_ids") for each in events.values()] == [
        joined(each, "token_ids") for each in expected
    ]


def test_a_job_that_crashes_the_mask_process_twice_fails(core, job, monkeypatch):
    order = core._mask_client.order

    def crashing(wanted):
        if wanted:
            mask_process(core).kill()
            while mask_process(core).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        order(wanted)

    monkeypatch.setattr(core._mask_client, "order", crashing)
    failure, neighbour = run(core, job(WORDS, max_tokens=40), job())
    assert "crashed twice" in str(failure)
    assert isinstance(neighbour[-1], Finish)


def test_a_guide_that_takes_too_long_fails_alone(core, job, monkeypatch):
    slow, consume = job(WORDS, max_tokens=40), Parser._consume

    def crawl(*arguments):
        started = time.thread_time()
        while time.thread_time() - started < 0.06:
            pass
        return consume(*arguments)

    monkeypatch.setattr("replicas.engine.jobs.GUIDE_LIMIT_S", 0.05)
    monkeypatch.setattr(Parser, "_consume", crawl)
    failure, neighbour = run(core, slow, job())
    assert isinstance(failure, TooSlowError)
    assert isinstance(neighbour[-1], Finish)


@pytest.fixture
def slow_guide(monkeypatch):
    """Each token that a guide takes seems to last 100 s."""
    clock, take = [0.0], Guide._take

    def slow_take(*arguments):
        clock[0] += 100
        return take(*arguments)

    fake = SimpleNamespace(thread_time=lambda: clock[0], monotonic=lambda: 0)
    monkeypatch.setattr("replicas.engine.throttle.time", fake)
    monkeypatch.setattr("grammar_cache.grammar.time_limit.time", fake)
    monkeypatch.setattr(Guide, "_take", slow_take)


def test_a_slow_grammar_sits_out_steps_while_others_run(core, job, slow_guide):
    slow, plain = job(Regex("[A-z]{8}")), job(bias={A: 100}, max_tokens=30)
    steps = [set(step.events) for step in steps_of(core, slow, plain)]
    assert steps[0] == {slow, plain}
    assert all(len(jobs) == 1 for jobs in steps[1:])
    assert (steps[1], steps[-1]) == ({plain}, {slow})


def test_many_choices_do_not_multiply_a_slow_guides_hold_on_a_step(core, job, slow_guide):
    slow = job(Regex("[A-z]{4}"), n=3)
    steps = [step.events[slow] for step in steps_of(core, slow)]
    assert max(len({event.choice for event in events}) for events in steps) == 1
    assert sum(isinstance(event, Finish) for events in steps for event in events) == 3


def test_others_run_while_a_resumed_answer_is_read_again(core, job, slow_guide):
    resumed = job(Regex("a{10}"), max_tokens=10, delivered=(Delivered(answer=[A] * 9),))
    plain = job(bias={A: 100}, max_tokens=3)
    steps = [set(step.events) for step in steps_of(core, resumed, plain)]
    assert steps[0] == {plain}
    assert steps[-1] == {resumed}


def test_a_long_prompt_yields_for_as_long_as_its_chunks_take(settings, byte_vocabulary, job, monkeypatch):
    core = EngineCore(replace(settings, max_model_len=1024, max_step_tokens=128), byte_vocabulary)
    clock, forward, sizes = [0.0], core.runner._forward, []

    def hundred_tokens_a_second(batch):
        sizes.append(len(batch.token_ids))
        clock[0] += 0.1 + sizes[-1] / 100
        return forward(batch)

    monkeypatch.setattr(core.runner, "_forward", hundred_tokens_a_second)
    monkeypatch.setattr("replicas.engine.long_prompts.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    core.add(long := job(prompt=b"ab" * 400, max_tokens=1))
    core.step()
    steps = steps_of(core, short := job(max_tokens=1), job(max_tokens=60, min_tokens=60))
    assert short in steps[0].events and long in steps[-1].events
    chunks = [index for index, size in enumerate(sizes) if size >= 64]
    assert max(sizes) < 128
    assert chunks[1] > 10 and chunks[-1] - chunks[-2] == 1

    clock[0] += 60
    sizes.clear()
    run(core, job(prompt=b"cd" * 200, max_tokens=1))
    assert sizes == [128, 128, 128, 16], "with no others about, chunks are large"


def test_the_prompts_of_one_request_share_one_claim_to_slots(settings, byte_vocabulary, job):
    core = EngineCore(replace(settings, max_batch_size=2), byte_vocabulary)
    for _ in range(4):
        core.add(job(min_tokens=8, group_id="many"))
    core.step()
    core.add(other := job(max_tokens=1))
    assert other in core.step().events


def test_a_salt_keeps_a_prefix_from_other_tenants(core, job):
    salts = [b"one", b"two", b"", b"one", b""]
    finishes = [run(core, job(prompt=b"x" * 40, cache_salt=salt))[0][-1] for salt in salts]
    assert [finish.cached_prompt_tokens for finish in finishes] == [0, 0, 0, 32, 32]
