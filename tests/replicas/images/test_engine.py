"""The vision tower beside the steps."""

import asyncio
import shutil
import threading
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest
import pytest_asyncio

from replicas.engine.inputs import ByteSemaphore, InputLoader
from replicas.engine.threads import in_own_thread
from replicas.errors import EngineStoppedError, InputError
from replicas.images.files import inspected
from replicas.model.runner import ModelRunner
from replicas.model.vision import VisionTower
from replicas.request import GenerationRequest
from replicas.settings import EngineSettings
from replicas.supervisor.engine import Engine
from tests.replicas.images.models import IMAGE, picture, saved
from tests.replicas.supervisor.test_engine import stats_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

TEXT = GenerationRequest([1, 2], 4)


def looking_at(file):
    return GenerationRequest([1, *[IMAGE] * 25, 2], 4, top_logprobs=0, images=(file,))


def file_of(seed):
    return inspected(saved(picture(seed)), 10**6)


async def answer(engine, request):
    return [event async for events in engine.generate(request, None) for event in events]


ENDLESS = file_of(9)._replace(digest=b"endless")


def runner_with_an_endless_image(settings, ranks):
    """A file in the model's folder shows that the tower is at work on it, which it is until it is stopped."""
    encode, sign = VisionTower.encode, Path(settings.model_id, "at work")

    def perhaps_for_ever(tower, digest, inputs, pause):
        if digest != ENDLESS.digest:
            return encode(tower, digest, inputs, pause)
        sign.touch()
        try:
            while True:
                pause()
        finally:
            sign.unlink()

    VisionTower.encode = perhaps_for_ever
    return ModelRunner(settings)


@pytest.fixture(scope="module")
def settings(vision_model, tmp_path_factory):
    folder = shutil.copytree(vision_model("gemma3"), tmp_path_factory.mktemp("eyes"), dirs_exist_ok=True)
    return EngineSettings(str(folder), 64, "float32", 1 << 20, threads=1, takes_images=True)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine(settings):
    class WithAnEndlessImage(Engine):
        new_runner = f"{__name__}:runner_with_an_endless_image"

    with closing(await WithAnEndlessImage.start(settings)) as engine:
        yield engine


async def until_at_work(settings, is_at_work=True):
    async with asyncio.timeout(60):
        while Path(settings.model_id, "at work").exists() != is_at_work:
            await asyncio.sleep(0.01)


async def test_a_repeated_image_is_encoded_once_and_a_damaged_one_fails_alone(engine):
    damaged = file_of(2)._replace(content=saved(picture(2))[:-60])
    requests = [looking_at(file) for file in (file_of(0), file_of(0), file_of(1), damaged)]
    *answers, failure = await asyncio.gather(
        *(answer(engine, each) for each in requests), return_exceptions=True
    )
    again = await answer(engine, requests[0])
    first, same, other = (each[0].logprobs[0].logprob for each in answers)
    assert (await stats_of(engine))["encoded_images"] == 3, "the damaged one was tried too"
    assert (again[-1].cached_prompt_tokens, type(failure)) == (16, InputError)
    assert failure.message.startswith("Image 1 is damaged")
    assert first == pytest.approx(same, abs=1e-4) != other


async def test_others_are_answered_meanwhile_and_leaving_stops_the_tower(engine, settings):
    looking = asyncio.create_task(answer(engine, looking_at(ENDLESS)))
    await until_at_work(settings)
    assert (await answer(engine, TEXT))[-1].completion_tokens and not looking.done()
    looking.cancel()
    await until_at_work(settings, False)
    assert (await answer(engine, TEXT))[-1].completion_tokens


async def test_an_engine_that_dies_fails_the_image_so_that_its_request_can_move(engine, settings):
    looking = asyncio.create_task(answer(engine, looking_at(ENDLESS)))
    await until_at_work(settings)
    engine.process.kill()
    with pytest.raises(EngineStoppedError, match="died"):
        await looking


def loader_of(settings):
    runner = ModelRunner(settings)

    def encode_now(encoding):
        encoding.result.set_result(runner.vision.encode(encoding.digest, encoding.inputs, lambda: None))

    return InputLoader(runner, settings, encode_now)


async def test_an_image_that_no_step_can_hold_is_refused(settings):
    with pytest.raises(InputError, match="max_step_tokens"):
        async with loader_of(replace(settings, max_step_tokens=24)).holding(looking_at(file_of(0))):
            pass


async def test_an_encoded_image_is_kept_within_its_salt(settings):
    loader, misses = loader_of(settings), []
    for salt in b"one", b"two", b"", b"one":
        async with loader.holding(replace(looking_at(file_of(0)), cache_salt=salt)):
            misses.append(loader.images.misses)
    assert misses == [1, 2, 3, 3]


async def test_images_wait_while_those_in_flight_fill_their_budget(settings):
    loader = loader_of(settings)
    loader._held_images = ByteSemaphore(2 * 25 * loader._tower.token_bytes)
    first, second, third = (loader.holding(looking_at(file_of(seed))) for seed in range(3))
    async with first, AsyncExitStack() as later:
        async with second:
            waiting = asyncio.create_task(later.enter_async_context(third))
            await asyncio.wait([waiting], timeout=0.05)
            assert loader.images.misses == 2
        assert (await waiting).images


async def test_a_cancelled_call_waits_for_its_thread():
    call = asyncio.create_task(in_own_thread((may_end := threading.Event()).wait))
    await asyncio.sleep(0)
    call.cancel()
    done, _ = await asyncio.wait([call], timeout=0.05)
    may_end.set()
    await asyncio.wait([call])
    assert not done and call.cancelled()
