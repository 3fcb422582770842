"""Merges the event streams of a request's prompts into one that is cheap to send."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from replicas.events import Event

EventStream = AsyncGenerator[list[Event], None]


async def interleave(streams: Sequence[EventStream], choices_each: int, interval_s: float) -> EventStream:
    """Yields the streams' events in batches, with their choices numbered consecutively.

    The first and last batches go out at once, and others at most every `interval_s`. A failure in any stream
    ends them all, and so does closing this generator.
    """
    backlog: list[Event] = []
    news = asyncio.Event()

    async def drain(stream: EventStream, first_choice: int) -> None:
        async with aclosing(stream):
            async for events in stream:
                backlog.extend(replace(event, choice=first_choice + event.choice) for event in events)
                news.set()

    drains = [asyncio.create_task(drain(stream, i * choices_each)) for i, stream in enumerate(streams)]
    all_drained = asyncio.gather(*drains)
    all_drained.add_done_callback(lambda _: news.set())
    try:
        while backlog or not all_drained.done():
            if backlog:
                batch = backlog.copy()
                backlog.clear()
                yield batch
                await asyncio.wait([all_drained], timeout=interval_s)
            else:
                news.clear()
                await news.wait()
        all_drained.result()
    finally:
        for task in drains:
            task.cancel()
        await asyncio.gather(all_drained, *drains, return_exceptions=True)
