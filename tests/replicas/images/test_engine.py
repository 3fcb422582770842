"""The vision tower beside the steps."""

import asyncio
import threading
from unittest.mock import patch

import pytest

from replicas.engine.async_engine import Engine
from replicas.engine.budget import ByteBudget
from replicas.engine.threads import in_own_thread
from replicas.errors import EngineStoppedError, InputError
from replicas.images.files import inspected
from replicas.images.tower import VisionTower
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings
from tests.replicas.images.models import IMAGE, picture, saved

TEXT = GenerationRequest([1, 2], 4)


def looking_at(file):
    return GenerationRequest([1, *[IMAGE] * 25, 2], 4, top_logprobs=0, images=(file,))


def file_of(seed):
    return inspected(saved(picture(seed)), 10**6)


async def answer(engine, request):
    return [event async for events in engine.generate(request, None) for event in events]


@pytest.fixture
def engine(vision_model, byte_vocabulary):
    engine = Engine(
        EngineSettings(vision_model("gemma3"), 64, "float32", 1 << 20, takes_images=True), byte_vocabulary
    )
    yield engine
    engine.close()


@pytest.fixture
def endless_image(monkeypatch):
    """Is set while the tower works on one, which it does until it is stopped."""
    is_at_work = threading.Event()

    def encode(_, __, ___, pause):
        is_at_work.set()
        try:
            while True:
                pause()
        finally:
            is_at_work.clear()

    monkeypatch.setattr(VisionTower, "encode", encode)
    return is_at_work


async def test_a_repeated_image_is_encoded_once_and_a_damaged_one_fails_alone(engine):
    damaged = file_of(2)._replace(content=saved(picture(2))[:-60])
    requests = [looking_at(file) for file in (file_of(0), file_of(0), file_of(1), damaged)]
    with patch.object(VisionTower, "encode", autospec=True, side_effect=VisionTower.encode) as encode:
        *answers, failure = await asyncio.gather(
            *(answer(engine, each) for each in requests), return_exceptions=True
        )
        again = await answer(engine, requests[0])
    first, same, other = (each[0].logprobs[0].logprob for each in answers)
    assert (encode.call_count, again[-1].cached_prompt_tokens, type(failure)) == (2, 16, InputError)
    assert failure.message.startswith("Image 1 is damaged")
    assert first == pytest.approx(same, abs=1e-4) != other


async def test_others_are_answered_meanwhile_and_leaving_stops_the_tower(engine, endless_image):
    looking = asyncio.create_task(answer(engine, looking_at(file_of(0))))
    await asyncio.to_thread(endless_image.wait)
    assert (await answer(engine, TEXT))[-1].completion_tokens and endless_image.is_set()
    looking.cancel()
    while endless_image.is_set():
        await asyncio.sleep(0.01)
    assert (await answer(engine, TEXT))[-1].completion_tokens


async def test_an_engine_that_stops_fails_the_image_so_that_its_request_can_move(engine, endless_image):
    looking = asyncio.create_task(answer(engine, looking_at(file_of(0))))
    await asyncio.to_thread(endless_image.wait)
    engine.close()
    with pytest.raises(EngineStoppedError):
        await looking


async def test_an_image_that_no_step_can_hold_is_refused(vision_model, byte_vocabulary):
    settings = EngineSettings(
        vision_model("gemma3"), 64, "float32", 1 << 20, max_step_tokens=24, takes_images=True
    )
    with pytest.raises(InputError, match="max_step_tokens"):
        await answer(engine := Engine(settings, byte_vocabulary), looking_at(file_of(0)))
    engine.close()


async def test_images_wait_while_those_in_flight_fill_their_budget(engine):
    engine._held_images = ByteBudget(2 * 25 * engine._core.runner.vision.token_bytes)
    streams = [engine.generate(looking_at(file_of(seed)), None) for seed in range(3)]
    for stream in streams[:2]:
        await anext(stream)
    third = asyncio.ensure_future(anext(streams[2]))
    await answer(engine, TEXT)
    assert engine.stats()["encoded_images"] == 2
    await streams[0].aclose()
    assert await third
    for stream in streams[1:]:
        await stream.aclose()


async def test_a_cancelled_call_waits_for_its_thread():
    call = asyncio.create_task(in_own_thread((may_end := threading.Event()).wait))
    await asyncio.sleep(0)
    call.cancel()
    done, _ = await asyncio.wait([call], timeout=0.05)
    may_end.set()
    await asyncio.wait([call])
    assert not done and call.cancelled()
