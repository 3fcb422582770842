"""The adapters that one replica holds."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from replicas.adapters.files import find_adapter, refusal
from replicas.adapters.layers import AdaptedLayers
from replicas.adapters.lora import Lora
from replicas.engine.threads import in_own_thread


class AdapterCache:
    """One that is in use is never dropped, so a request for another may have to wait for room."""

    def __init__(self, layers: AdaptedLayers, max_bytes: int) -> None:
        self._layers = layers
        self._max_bytes = max_bytes
        self._held: dict[str, Lora] = {}  # the least recently used is first
        self._users: Counter[str] = Counter()
        # Even a request whose adapter is here queues behind one that waits, or that could wait for ever.
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()

    @property
    def ids(self) -> list[str]:
        return list(self._held)

    @asynccontextmanager
    async def using(self, adapter_id: str) -> AsyncIterator[Lora]:
        files = None
        while True:
            if adapter_id not in self._held:
                files = await in_own_thread(find_adapter, adapter_id)  # a download holds up no one
            async with self._turn:
                if adapter_id not in self._held and files:
                    await self._make_room(self._layers.size_of(files))
                    self._held[adapter_id] = await in_own_thread(self._layers.read, files)
                if adapter_id in self._held:  # or else it was dropped while this request queued
                    break
        self._held[adapter_id] = adapter = self._held.pop(adapter_id)
        self._users[adapter_id] += 1
        try:
            yield adapter
        finally:
            self._users[adapter_id] -= 1
            self._released.set()

    async def _make_room(self, size: int) -> None:
        if size > self._max_bytes:
            raise refusal(f"it takes {size:,} bytes, which is more than `adapter_cache_bytes`")
        while size + sum(each.weights.nbytes for each in self._held.values()) > self._max_bytes:
            if idle := next((each for each in self._held if not self._users[each]), None):
                del self._held[idle]
            else:
                self._released.clear()
                await self._released.wait()
