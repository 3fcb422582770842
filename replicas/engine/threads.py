"""Runs torch work off the engine's thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


async def in_own_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Runs `work` on a throwaway thread. A lasting one would keep an OpenMP team that slows every step.

    A thread cannot be stopped, so a cancelled call still waits for it. The caller thus keeps holding any
    semaphore that limits such work.
    """
    thread = ThreadPoolExecutor(max_workers=1)
    future = asyncio.wrap_future(thread.submit(work, *arguments))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.gather(future, return_exceptions=True)
