"""A first-come, first-served semaphore that counts bytes of memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ByteSemaphore:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._taken = 0
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        """Waits until `size` bytes are free. A holder that is larger than the whole budget runs alone."""
        async with self._turn:
            while self._taken and self._taken + size > self._max_bytes:
                self._released.clear()
                await self._released.wait()
            self._taken += size
        try:
            yield
        finally:
            self._taken -= size
            self._released.set()
