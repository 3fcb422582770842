"""Splits one memory budget among KV pages, sliding-window pages and recurrent-state snapshots."""

from dataclasses import dataclass
from math import ceil, prod
from operator import mul
from typing import NamedTuple

import torch

from replicas.errors import EngineStartError
from replicas.model.caches.paged import AttentionSpec
from replicas.model.caches.recurrent import STATE_DTYPE, StateShape
from replicas.scheduling.batch import PAGE_SIZE
from replicas.scheduling.pages import PagePool
from replicas.scheduling.snapshots import SNAPSHOTS_HELD, Snapshots
from replicas.scheduling.windows import WindowPages, step_headroom, window_quota
from replicas.settings import EngineSettings

_LEAST_TYPICAL_TOKENS = 2048
_TYPICAL_SNAPSHOTS = 2 * SNAPSHOTS_HELD  # as many again for the prefix cache


@dataclass(frozen=True)
class CacheNeeds:
    """What a model must cache, in layer order."""

    attention: list[AttentionSpec]
    states: list[StateShape]
    short_rope_length: int | None
    """With LongRoPE, the length past which all of a sequence's keys change."""


class CacheSizes(NamedTuple):
    pages: int
    window_pages: int
    snapshots: int


class CacheLayout:
    def __init__(self, needs: CacheNeeds, settings: EngineSettings, dtype: torch.dtype) -> None:
        self._needs = needs
        self._settings = settings
        longest = ceil(settings.max_model_len / PAGE_SIZE)
        typical = min(longest, max(_LEAST_TYPICAL_TOKENS // PAGE_SIZE, longest // 4))
        self._window = max(spec.window or 0 for spec in needs.attention)
        quota = window_quota(self._window, PAGE_SIZE)
        windowed = quota + step_headroom(settings.max_step_tokens, PAGE_SIZE)
        if not self._window or windowed >= longest:  # a separate pool of window pages would save nothing
            self._window, quota, windowed = 0, longest, longest
        self._least = CacheSizes(longest, windowed, SNAPSHOTS_HELD)
        self._typical = CacheSizes(typical, min(quota, typical), _TYPICAL_SNAPSHOTS)
        stored = [spec for spec in needs.attention if spec.shares_kv_with is None]
        self._bytes_each = CacheSizes(
            PAGE_SIZE * dtype.itemsize * sum(prod(spec.slot_shape) for spec in stored if not spec.window),
            PAGE_SIZE * dtype.itemsize * sum(prod(spec.slot_shape) for spec in stored if spec.window),
            STATE_DTYPE.itemsize * sum(map(prod, needs.states)),
        )

    @property
    def max_sequence_bytes(self) -> int:
        """The bytes that the longest sequence takes."""
        return self._bytes(self._least)

    def sizes_within(self, budget: int) -> CacheSizes:
        """Reserves room for the longest sequence, and splits the rest as typical sequences would use it."""
        if budget < self.max_sequence_bytes:
            raise EngineStartError(
                f"A KV cache of {budget:,} bytes cannot hold one sequence of {self._settings.max_model_len} "
                f"tokens, which takes {self.max_sequence_bytes:,} bytes. "
                "Raise the KV budget or lower max_model_len."
            )
        spare, share = budget - self.max_sequence_bytes, self._bytes(self._typical)
        pairs = zip(self._least, self._typical, strict=True)
        sizes = CacheSizes(*(least + typical * spare // share for least, typical in pairs))
        # With only window layers, full pages cost no memory, so they should never run out.
        if self._window and not self._bytes_each.pages:
            return sizes._replace(pages=sizes.pages + self._settings.max_batch_size * self._least.pages)
        return sizes

    def new_pool(self, sizes: CacheSizes) -> PagePool:
        step_tokens = self._settings.max_step_tokens
        windows = (
            WindowPages(sizes.window_pages, PAGE_SIZE, self._window, step_tokens) if self._window else None
        )
        snapshots = Snapshots(sizes.snapshots, PAGE_SIZE) if self._needs.states else None
        return PagePool(sizes.pages, PAGE_SIZE, windows, snapshots, self._needs.short_rope_length)

    def _bytes(self, sizes: CacheSizes) -> int:
        total: int = sum(map(mul, sizes, self._bytes_each))
        return total
