"""Runs coroutines with bounded concurrency, and lets synchronous code wait for them."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable
from concurrent import futures
from functools import cache
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_THREAD = "gramserve-client"


async def completed_batches(
    work: Iterable[Coroutine[Any, Any, T]], concurrency: int
) -> AsyncGenerator[list[T], None]:
    """Yields lists of results as they complete. A failure, or closing the generator, cancels the rest."""
    _check(concurrency)
    unstarted, running = iter(work), set[asyncio.Task[T]]()
    try:
        while True:
            running.update(map(asyncio.create_task, islice(unstarted, concurrency - len(running))))
            if not running:
                return
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            failures = [error for task in done if (error := task.exception())]
            yield [task.result() for task in done if not task.exception()]
            if failures:
                raise failures[0]
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def wait_for_each(work: Iterable[Coroutine[Any, Any, T]], concurrency: int) -> Generator[T, None, None]:
    """Yields each result to synchronous code.

    `work` is read on the caller's thread, as a database cursor needs.
    """
    _check(concurrency)
    unstarted, running = iter(work), set[futures.Future[T]]()
    try:
        while True:
            running.update(map(_start, islice(unstarted, concurrency - len(running))))
            if not running:
                return
            done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            yield from (future.result() for future in done)
    finally:
        for future in running:
            future.cancel()


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs the coroutine on the client's loop, and blocks for its result. Ctrl-C cancels the coroutine."""
    future = _start(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    async def at_most_one() -> list[T]:
        async for item in items:
            return [item]
        return []

    try:
        while found := wait_for(at_most_one()):
            yield found[0]
    finally:
        # Do not wait for the close: this may run at interpreter exit, after the loop's thread has stopped.
        asyncio.run_coroutine_threadsafe(items.aclose(), _loop(os.getpid()))


def _check(concurrency: int) -> None:
    if concurrency < 1:
        raise ValueError("`concurrency` must be at least 1.")


def _start(coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
    if threading.current_thread().name == _THREAD:
        coroutine.close()
        raise RuntimeError("A validator cannot call the client, which would then wait for itself.")
    return asyncio.run_coroutine_threadsafe(coroutine, _loop(os.getpid()))


@cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    """An event loop on its own thread, since the caller's thread may run one already, as in a notebook."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop
