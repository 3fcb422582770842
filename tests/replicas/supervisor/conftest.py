"""Real processes. An engine takes seconds to start, so tests share one unless they end it."""

import asyncio
from contextlib import closing

import pytest
import pytest_asyncio

from replicas.events import Content
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings
from replicas.supervisor.engine import Engine
from tests.replicas.conftest import with_control_tokens

ENDLESS = 100_000
SLOTS = 4


@pytest.fixture(scope="package")
def settings(tiny_model):
    folder = with_control_tokens(tiny_model(max_position_embeddings=2 * ENDLESS))
    return EngineSettings(folder, ENDLESS + 1, "float32", max_batch_size=SLOTS, threads=1)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine(settings):
    with closing(await Engine.start(settings)) as engine:
        yield engine


def letters(count, **fields):
    return GenerationRequest([1], count, sampling=Sampling(logit_bias={ord("a"): 100}), **fields)


async def collect(stream):
    async with asyncio.timeout(120):
        return [event async for events in stream for event in events]


def text_of(events, choice=0):
    return "".join(event.text for event in events if isinstance(event, Content) and event.choice == choice)
