"""The LRU cache of a replica's LoRA adapters."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from grammar_cache.single_flight import SingleFlightCache
from replicas.adapters.files import AdapterFiles, refusal
from replicas.adapters.layers import LoraLayers
from replicas.adapters.lora import Lora
from replicas.engine.threads import in_own_thread


class AdapterCache:
    """An adapter in use is never evicted, so a request for another may have to wait for room."""

    def __init__(self, layers: LoraLayers, max_bytes: int) -> None:
        self._layers = layers
        self._max_bytes = max_bytes
        self._loaded: dict[str, Lora] = {}  # the least recently used is first
        self._users: Counter[str] = Counter()
        self._evicting: str | None = None
        """The adapter next to be evicted. It takes no new users, or the request that waits could starve."""
        self._lookups = SingleFlightCache[AdapterFiles](0, size_of=lambda _: 1)  # only deduplicates
        self._load_lock = asyncio.Lock()
        self._released = asyncio.Event()

    @property
    def ids(self) -> list[str]:
        return list(self._loaded)

    @asynccontextmanager
    async def using(self, adapter_id: str) -> AsyncIterator[Lora]:
        files = None
        while adapter_id not in self._loaded or adapter_id == self._evicting:
            # Outside the lock, so that a download blocks no other request.
            if adapter_id not in self._loaded and not files:
                files = await self._lookups.get(
                    adapter_id, partial(in_own_thread, self._layers.find, adapter_id)
                )
            async with self._load_lock:
                if adapter_id not in self._loaded and files:
                    await self._make_room(self._layers.size_of(files))
                    self._loaded[adapter_id] = await in_own_thread(self._layers.read, files)
        self._loaded[adapter_id] = adapter = self._loaded.pop(adapter_id)
        self._users[adapter_id] += 1
        try:
            yield adapter
        finally:
            self._users[adapter_id] -= 1
            self._released.set()

    async def _make_room(self, size: int) -> None:
        if size > self._max_bytes:
            raise refusal(f"it takes {size:,} bytes, which is more than `adapter_cache_bytes`")
        while size + sum(each.weights.nbytes for each in self._loaded.values()) > self._max_bytes:
            if idle := next((each for each in self._loaded if not self._users[each]), None):
                del self._loaded[idle]
            else:
                self._evicting = next(iter(self._loaded))
                self._released.clear()
                try:
                    await self._released.wait()
                finally:
                    self._evicting = None
