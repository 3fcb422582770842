"""For work with torch beside the engine."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


async def in_own_thread(work: Callable[..., T], *arguments: Any) -> T:
    """A thread that lived on would keep a second OpenMP team, which slows every step.

    It cannot be stopped, so a cancelled call still waits for it, and keeps whatever bounds such work.
    """
    thread = ThreadPoolExecutor(max_workers=1)
    future = asyncio.wrap_future(thread.submit(work, *arguments))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.gather(future, return_exceptions=True)
