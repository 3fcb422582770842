"""A worker that hangs or dies costs only the request that caused it, and changes no other answer."""

import asyncio
import json
import os
import pickle
from dataclasses import replace

import psutil
import pytest

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Regex, Schema
from grammar_cache.errors import TooSlowError
from replicas.events import Finish
from replicas.request import GenerationRequest, Sampling
from replicas.workers.lanes import COMMON, LARGE, SLOW
from tests.replicas.supervisor.conftest import ENDLESS, collect, letters, text_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

ITEM = {
    "type": "object",
    "properties": {"n": {"type": "integer", "multipleOf": 7, "maximum": 99}},
    "required": ["n"],
}
LONG = Schema(
    json.dumps({"type": "array", "items": ITEM, "minItems": 40, "maxItems": 40}), disable_any_whitespace=True
)
REQUEST = GenerationRequest(
    [1], 4000, sampling=Sampling(frequency_penalty=0.01), on_repetition="allow", starts_text=True
)


@pytest.fixture(scope="module")
def long_answer(byte_vocabulary):
    return compile_constraint(LONG, byte_vocabulary)


@pytest.fixture(scope="module")
def stuck(byte_vocabulary):
    """After "b", its masks follow a grammar that xgrammar can read in too many ways to ever finish."""
    levels = "\n".join(f"e{i} ::= e{i + 1}{{1,100}}" for i in range(8))
    masks = f'root ::= "0b" e0 "!"\n{levels}\ne8 ::= [a-z]'
    return replace(compile_constraint(Regex("b[a-z]{50}!"), byte_vocabulary), masks=masks)


class Crash:
    def __reduce__(self):
        return os._exit, (3,)


def processes(engine, lane):
    return [psutil.Process(each.child.pid) for each in engine.workers.processes if each.lane is lane]


async def beside(engine, constraint, trouble):
    """The text of a stream that has `trouble` after its first piece, and the text that it has without."""
    expected = text_of(await collect(engine.generate(REQUEST, constraint)))
    stream = engine.generate(REQUEST, constraint, is_streamed=True)
    events, moves = await anext(stream), engine.stats().get("worker_moves", 0)
    await trouble()
    events += await collect(stream)
    assert engine.stats()["worker_moves"] > moves
    return text_of(events), expected


async def test_an_answer_outlives_a_worker_that_is_killed(engine, long_answer):
    async def kill():
        processes(engine, COMMON)[0].kill()

    text, expected = await beside(engine, long_answer, kill)
    assert text == expected and len(json.loads(text)) == 40


async def test_and_one_that_is_frozen(engine, long_answer, monkeypatch):
    async def freeze():
        monkeypatch.setattr("replicas.supervisor.worker_process.FROZEN_AFTER_POLLS", 10)
        processes(engine, COMMON)[0].suspend()

    text, expected = await beside(engine, long_answer, freeze)
    assert text == expected


async def test_a_mask_that_never_comes_fails_alone_and_others_are_served_meanwhile(
    engine, long_answer, stuck
):
    async def hang():
        failing = asyncio.create_task(collect(engine.generate(replace(REQUEST, max_tokens=55), stuck)))
        while not (slow := processes(engine, SLOW)):
            await asyncio.sleep(0.01)
        assert text_of(await collect(engine.generate(letters(3), None))) == "aaa" and not failing.done()
        with pytest.raises(TooSlowError, match="3 s"):
            await failing
        assert not psutil.wait_procs(slow, timeout=30)[1]

    text, expected = await beside(engine, long_answer, hang)
    assert text == expected


async def test_the_work_for_a_slow_request_stops_when_its_client_leaves(engine, stuck):
    leaving = asyncio.create_task(collect(engine.generate(replace(REQUEST, max_tokens=55), stuck)))
    while not processes(engine, SLOW):
        await asyncio.sleep(0.01)
    leaving.cancel()
    await asyncio.wait([leaving])
    engine.workers.poll()
    assert not processes(engine, SLOW)


async def test_a_request_that_crashes_two_workers_fails_alone(engine, long_answer):
    async def crash():
        with pytest.raises(RuntimeError, match="crashed twice"):
            await collect(engine.generate(REQUEST, replace(long_answer, grammar=pickle.dumps(Crash()))))

    text, expected = await beside(engine, long_answer, crash)
    assert text == expected


async def test_a_request_that_keeps_losing_its_worker_is_taken_out_of_the_common_lane(engine):
    stream = engine.generate(letters(ENDLESS), None, is_streamed=True)
    await anext(stream)
    while not processes(engine, LARGE) + processes(engine, SLOW):
        [worker] = processes(engine, COMMON)
        worker.kill()
        while worker.is_running():
            await asyncio.sleep(0.01)
    assert not isinstance((await anext(stream))[-1], Finish)
    await stream.aclose()


async def test_a_large_constraint_is_loaded_away_from_the_common_lane(engine, long_answer, monkeypatch):
    monkeypatch.setattr("replicas.supervisor.supervised_job._LARGE_CONSTRAINT_BYTES", long_answer.size - 1)
    stream = engine.generate(REQUEST, long_answer, is_streamed=True)
    await anext(stream)
    assert [each.lane for each in engine.workers.processes if each.jobs] == [LARGE]
    await stream.aclose()


async def test_a_request_whose_message_kills_every_worker_fails(engine):
    with pytest.raises(RuntimeError, match="keep dying"):
        await collect(engine.generate(letters(1, group_id=Crash()), None))
    assert text_of(await collect(engine.generate(letters(2), None))) == "aa"


async def test_a_lost_worker_leaves_no_descriptor_behind(engine):
    async def descriptors_after_a_loss():
        await collect(engine.generate(letters(1), None))
        (worker := processes(engine, COMMON)[0]).kill()
        while worker.is_running():
            await asyncio.sleep(0.01)
        await collect(engine.generate(letters(1), None))
        return psutil.Process().num_fds(), psutil.Process(engine.process.pid).num_fds()

    first, *_, last = [await descriptors_after_a_loss() for _ in range(4)]
    assert first == last


async def test_one_constraint_keeps_to_one_worker_until_that_is_much_the_busier(engine, long_answer):
    engine.workers._lanes[COMMON].append(None)
    streams = [engine.generate(replace(REQUEST, n=n), long_answer, is_streamed=True) for n in (2, 2, 1)]
    firsts = [asyncio.create_task(anext(each)) for each in streams]
    await asyncio.sleep(0)
    assert sorted(each.sequences for each in engine.workers.processes if each.jobs) == [1, 4]
    texts = [
        text_of(await first + await collect(stream)) for first, stream in zip(firsts, streams, strict=True)
    ]
    assert texts == [texts[0]] * 3
