import asyncio

import pytest

from deployments.model.interleave import interleave
from replicas.events import Content

AN_HOUR = 3600


async def letters(text, *, then=None, closed=None):
    try:
        for letter in text:
            yield [Content(1, letter, ())]
            await asyncio.sleep(0.001)
        if then:
            await then()
    finally:
        if closed:
            closed.set()


async def test_only_the_first_and_last_batches_skip_the_wait():
    batches = [batch async for batch in interleave([letters("abc"), letters("xyz")], 2, AN_HOUR)]
    events = [event for batch in batches for event in batch]
    assert len(batches) == 2
    assert ["".join(e.text for e in events if e.choice == choice) for choice in (1, 3)] == ["abc", "xyz"]


async def test_closing_it_closes_every_stream():
    closed = asyncio.Event()
    merged = interleave([letters("a", then=asyncio.Event().wait, closed=closed)], 1, AN_HOUR)
    await anext(merged)
    await merged.aclose()
    assert closed.is_set()


async def test_one_failure_ends_the_others():
    async def fail():
        raise KeyError

    closed = asyncio.Event()
    streams = [letters("a", then=fail), letters("b", then=asyncio.Event().wait, closed=closed)]
    with pytest.raises(KeyError):
        async for _ in interleave(streams, 2, AN_HOUR):
            pass
    assert closed.is_set()
