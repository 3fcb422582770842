"""A byte-bounded cache of things that are slow to make."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancels `task` and retrieves any exception that it ends with, which asyncio would otherwise log."""
    task.cancel()
    task.add_done_callback(lambda _: task.cancelled() or task.exception())


@dataclass
class _Flight(Generic[T]):
    task: asyncio.Task[T]
    waiters: int = 0


class SingleFlightCache(Generic[T]):
    """An LRU cache in which callers who miss on the same key share one piece of work.

    The work is cancelled when its last caller leaves. Failures are not cached.
    """

    def __init__(self, max_bytes: int, size_of: Callable[[T], int]) -> None:
        self._values: LRUCache[str, T] = LRUCache(max_bytes, getsizeof=size_of)
        self._flights: dict[str, _Flight[T]] = {}
        self.hits = self.misses = 0

    def peek(self, key: str) -> T | None:
        self.hits += key in self._values
        return self._values.get(key)

    async def get(self, key: str, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key in self._values:
            self.hits += 1
            return self._values[key]
        if key not in self._flights:
            self.misses += 1
            self._flights[key] = _Flight(asyncio.create_task(self._make_and_keep(key, make)))
        flight = self._flights[key]
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[key]
                abandon(flight.task)

    async def _make_and_keep(self, key: str, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        value = await make()
        if self._values.getsizeof(value) <= self._values.maxsize:
            self._values[key] = value
        return value
