import asyncio
import json
import re
import sys
import threading
from contextlib import closing

import pytest
from transformers import AutoTokenizer

from benchmarks.judge import is_valid
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Literal, Regex, Schema
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.engine.async_engine import Engine
from replicas.errors import EngineStartError, EngineStoppedError, EngineUnavailableError
from replicas.events import Content, Finish
from replicas.request import Delivered, GenerationRequest, Sampling
from replicas.settings import EngineSettings
from tests.conftest import TEST_MODEL

ENDLESS = 1_000_000


@pytest.fixture
def engine(tiny_model, byte_vocabulary):
    """It has a single slot, so a request that kept its slot would block the next."""
    settings = EngineSettings(tiny_model(max_position_embeddings=2 * ENDLESS), ENDLESS + 1, max_batch_size=1)
    with closing(Engine(settings, byte_vocabulary)) as engine:
        yield engine


def letters(count, **fields):
    return GenerationRequest([1], count, sampling=Sampling(logit_bias={ord("a"): 100}), **fields)


async def collect(stream):
    async with asyncio.timeout(120):
        return [event async for events in stream for event in events]


def text_of(events, choice=0):
    return "".join(event.text for event in events if isinstance(event, Content) and event.choice == choice)


def test_a_failure_to_load_reaches_the_caller(tiny_model, byte_vocabulary):
    with pytest.raises(EngineStartError, match="KV cache"):
        Engine(EngineSettings(tiny_model(), 64, kv_cache_bytes=1), byte_vocabulary)


async def test_the_stream_ends_once_every_choice_has_finished(engine):
    events = await collect(engine.generate(letters(5, n=3), None))
    assert [text_of(events, choice) for choice in range(3)] == ["aaaaa"] * 3
    assert [event.choice for event in events if isinstance(event, Finish)] == [0, 1, 2]


async def test_a_slow_reader_gets_what_it_missed_in_one_piece(engine):
    slow = engine.generate(letters(300), None)
    first = await anext(slow)
    await collect(engine.generate(letters(1), None))  # runs only after the slow request has finished
    rest = [events async for events in slow]
    assert len(rest) <= 1
    assert text_of(first) + "".join(map(text_of, rest)) == "a" * 300


async def test_closing_a_stream_frees_its_running_and_waiting_choices(engine):
    stream = engine.generate(letters(ENDLESS, n=2), None)
    await anext(stream)
    await stream.aclose()
    assert text_of(await collect(engine.generate(letters(2), None))) == "aa"


async def test_cancelling_a_reader_frees_its_slot(engine):
    stream = engine.generate(letters(ENDLESS), None)
    await anext(stream)
    reader = asyncio.create_task(collect(stream))
    await asyncio.sleep(0)
    reader.cancel()
    assert text_of(await collect(engine.generate(letters(2), None))) == "aa"


async def test_a_failed_request_leaves_the_engine_healthy(engine):
    with pytest.raises(ValueError, match="max_tokens"):
        await collect(engine.generate(letters(2 * ENDLESS), None))
    engine.check_health()
    assert text_of(await collect(engine.generate(letters(2), None))) == "aa"


async def test_closing_the_engine_fails_current_and_later_requests(engine):
    stream = engine.generate(letters(ENDLESS), None)
    await anext(stream)
    engine.close()
    with pytest.raises(EngineStoppedError, match="closed"):
        await collect(stream)
    with pytest.raises(EngineUnavailableError, match="closed"):
        await collect(engine.generate(letters(1), None))


async def test_a_stuck_step_fails_the_health_check_and_lets_its_requests_go(engine, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(engine._core, "launch", lambda: entered.set() or (released.wait() and sys.exit()))
    reader = asyncio.create_task(collect(engine.generate(letters(1), None)))
    await asyncio.to_thread(entered.wait)
    engine.check_health()
    monkeypatch.setattr(engine, "_step_timeout_s", 0)
    with pytest.raises(EngineStoppedError, match="on one step"):
        engine.check_health()
    with pytest.raises(EngineStoppedError):
        await reader
    released.set()


async def test_only_the_unfinished_choices_of_a_request_are_resumed(engine):
    delivered = (Delivered(is_finished=True), Delivered(answer=[ord("b")] * 3))
    events = await collect(engine.generate(letters(5, n=2, delivered=delivered), None))
    assert (text_of(events, 0), text_of(events, 1), events[-1].completion_tokens) == ("", "aa", 5)


async def test_a_broken_forward_pass_fails_the_request_and_the_health_check(engine):
    del engine._core.runner._forward
    with pytest.raises(EngineStoppedError, match="_forward"):
        await collect(engine.generate(letters(1), None))
    with pytest.raises(EngineStoppedError, match="died"):
        engine.check_health()


async def test_the_default_model_answers_a_mixed_batch(vocabulary):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Rome", "Paris", "Oslo"]}, "coastal": {"type": "boolean"}},
        "required": ["city", "coastal"],
    }
    constraints = [None, Schema(json.dumps(schema)), Regex(r"[0-9]{2}-[A-Z]{3}"), Literal("Париж 🗼")]
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = AutoTokenizer.from_pretrained(TEST_MODEL).apply_chat_template(
        question, add_generation_prompt=True
    )
    request = GenerationRequest(prompt["input_ids"], max_tokens=60, sampling=Sampling(temperature=0))

    with closing(Engine(EngineSettings(TEST_MODEL, max_model_len=256), vocabulary)) as engine:
        loaded = [
            c and LoadedConstraint.unpack(compile_constraint(c, vocabulary), vocabulary) for c in constraints
        ]
        answers = await asyncio.gather(*(collect(engine.generate(request, each)) for each in loaded))

    free, value, code, literal = map(text_of, answers)
    assert "Paris" in free
    assert is_valid(value, schema)
    assert json.loads(value)["city"] == "Paris"
    assert re.fullmatch(r"[0-9]{2}-[A-Z]{3}", code)
    assert literal == "Париж 🗼"
    assert [events[-1].constraint_status for events in answers] == [None, *["satisfied"] * 3]
