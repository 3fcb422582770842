"""An eager forward pass on a GPU. A call only queues the work."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from replicas.model.backends.cuda.activation import silu_and_mul
from replicas.model.backends.cuda.adapters import CudaLoraKernels
from replicas.model.backends.cuda.attention import attend
from replicas.model.backends.cuda.metadata import AttentionMetadata, Capacity, Tiling, TokenMetadata, tilings
from replicas.model.backends.cuda.norm import add_and_norm
from replicas.model.backends.cuda.rope import rope_and_store
from replicas.model.backends.interface import Decoder, Rope
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache, Round, Scan, plan_scan
from replicas.scheduling.batch import Batch, ImageRows
from replicas.transfer import upload

LONGEST_DECODE = 32
"""Enough for a token and its draft. A longer span is a prefill, which is faster with larger tiles."""
NO_SCAN: tuple[tuple[Round, ...], np.ndarray] = (), np.empty(0, np.int32)


class Shape(NamedTuple):
    """Everything that decides which kernels a pass launches, and on what memory."""

    capacity: Capacity
    tiling: Tiling
    rounds: tuple[Round, ...] = ()
    adapters: int | None = None
    """The version of the LoRA stacks, or None if the step uses no adapter."""


def has_prompts(batch: Batch) -> bool:
    return bool(batch.query_lengths.max() > LONGEST_DECODE)


class EagerForward:
    def __init__(
        self,
        decoder: Decoder,
        cache: PagedKVCache,
        states: RecurrentCache,
        products: CudaLoraKernels,
        processors: int,
    ) -> None:
        self.cache, self.states, self.products = cache, states, products
        self.small_tiles, self.large_tiles = tilings(cache.specs, processors)
        self._decoder = decoder

    def __call__(self, batch: Batch) -> torch.Tensor:
        tiling = self.large_tiles if has_prompts(batch) else self.small_tiles
        owners = self.products.adapter_indices_in(batch)
        metadata = AttentionMetadata(batch, self.cache.table.starts(batch), tiling, owners)
        rounds, scan = plan_scan(batch) if self.states.layers else NO_SCAN
        version = None if owners is None else self.products.version
        shape = Shape(metadata.least_capacity, tiling, rounds, version)
        packed = upload(metadata.pack(shape.capacity, scan), self.states.device)
        return self.launch(shape, packed, batch.images)[: len(batch.logit_rows)]

    def launch(self, shape: Shape, packed: torch.Tensor, images: ImageRows | None = None) -> torch.Tensor:
        return self._decoder(_CudaKernels(shape, packed, self.cache, self.states, images))


class _CudaKernels:
    min_scan_chunk = 64
    add_and_norm = staticmethod(add_and_norm)
    silu_and_mul = staticmethod(silu_and_mul)

    def __init__(
        self,
        shape: Shape,
        packed: torch.Tensor,
        cache: PagedKVCache,
        states: RecurrentCache,
        images: ImageRows | None,
    ) -> None:
        self._tables = tables = shape.capacity.unpack(packed)
        self._columns = dict(zip(TokenMetadata._fields, tables.places.unbind(1), strict=True))
        self.token_ids = tables.token_ids
        self.rope_positions = self._columns["rope_position"]
        self.images = images
        self.logit_rows = tables.logit_rows
        self.long_rope = self._columns["long_rope"]
        self.adapter_indices = None if shape.adapters is None else self._columns["adapter_index"]
        self._tiling = shape.tiling
        self._cache = cache
        self._attended: dict[torch.Size, torch.Tensor] = {}
        """Output buffers that the layers reuse, so that padding rows are zeroed only once a pass."""
        if shape.rounds:
            self._scan = Scan(shape.rounds, tables.scan, states)

    @cached_property
    def _slots(self) -> list[torch.Tensor]:
        """KV cache slots for [full attention, sliding window]. Padding goes to a layer's last slot."""
        is_token = self._columns["is_token"] > 0
        return [torch.where(is_token, self._columns[name], -1).long() for name in ("slot", "window_slot")]

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        self._cache.store(layer, self._slots[bool(self._cache.specs[layer].window)], keys, values)

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        cache, spec = self._cache.layers[layer], self._cache.specs[layer]
        page_table = self._cache.table.pages_for(spec)
        if (attended := self._attended.get(queries.shape)) is None:
            attended = self._attended[queries.shape] = torch.zeros_like(queries)
        attend(queries, cache, page_table, spec, self._tables, self._tiling, sinks, attended)
        return attended.flatten(1)

    def scan(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        return self._scan(layer, recurrence, *inputs)

    def rope_and_store(self, layer: int, qkv: torch.Tensor, rope: Rope) -> torch.Tensor:
        has_window = bool(self._cache.specs[layer].window)
        return rope_and_store(qkv, self._tables.places, rope, self._cache.layers[layer], has_window)
