"""Runs a decoder on a GPU. A call only queues the work, and returns while the logits are being computed."""

from functools import cached_property, partial
from math import ceil

import torch
from transformers import PreTrainedConfig

from replicas.model.backends.cuda.activation import silu_and_mul
from replicas.model.backends.cuda.attention import attend
from replicas.model.backends.cuda.buckets import bucket_for, graph_buckets
from replicas.model.backends.cuda.gpu import Gpu
from replicas.model.backends.cuda.memory import room_for_cache
from replicas.model.backends.cuda.metadata import (
    AttentionMetadata,
    Capacity,
    Tables,
    Tiling,
    TokenMetadata,
    tilings,
)
from replicas.model.backends.cuda.norm import add_and_norm
from replicas.model.backends.cuda.rope import rope_and_store
from replicas.model.backends.interface import Decoder, Forward, Precision, Rope
from replicas.model.backends.transfer import upload
from replicas.model.caches.paged import PagedKVCache
from replicas.model.linear.dense import dense_linear
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.settings import EngineSettings


class CudaBackend:
    can_fuse = True
    memory_bound_tokens = 128

    def __init__(self, gpu: Gpu, settings: EngineSettings) -> None:
        dtype = gpu.default_dtype if settings.dtype == "auto" else settings.dtype
        self.precision = Precision(dtype, getattr(torch, dtype), dense_linear)
        self.device = gpu.device
        self._gpu = gpu
        self._settings = settings

    def default_cache_bytes(self, config: PreTrainedConfig, is_fused: bool, one_sequence: int) -> int:
        free = self._gpu.memory().free_within(self._settings.gpu_share or 1)
        return room_for_cache(free, config, self._settings.max_step_tokens, is_fused)

    def bind(self, decoder: Decoder, cache: PagedKVCache) -> Forward:
        return _GraphedForward(self._gpu, self._settings, decoder, cache)


class _GraphedForward:
    """Replays a CUDA graph for decodes and drafts, and launches kernel by kernel for prompts."""

    def __init__(self, gpu: Gpu, settings: EngineSettings, decoder: Decoder, cache: PagedKVCache) -> None:
        self._decoder = decoder
        self._cache = cache
        self._device = gpu.device
        spec = cache.specs[0]
        self._small_tiles, self._large_tiles = tilings(
            spec.heads, spec.kv_heads, spec.head_size, gpu.processors
        )
        logits = self._launch(Batch.of([]))  # compiles the kernels for large tiles

        self._buckets = graph_buckets(settings.max_step_tokens, self._small_tiles)
        largest = self._buckets[-1]
        most_pages = largest.tokens * ceil(settings.max_model_len / PAGE_SIZE)
        self._graph_input = logits.new_zeros(largest.starts[-1] + most_pages, dtype=torch.int32)
        self._graph_output = logits.new_empty(largest.logits, logits.shape[1], dtype=torch.float32)
        # Largest first, so that the others fit in its memory. Zeros are padding, so no page is written.
        self._graphs = {
            bucket: gpu.record(partial(self._graphed_pass, bucket)) for bucket in reversed(self._buckets)
        }

    def __call__(self, batch: Batch) -> torch.Tensor:
        bucket = bucket_for(batch, self._buckets)
        padded = self._launch(batch) if bucket is None else self._replay(batch, bucket)
        return padded[: len(batch.logit_rows)]

    def _replay(self, batch: Batch, bucket: Capacity) -> torch.Tensor:
        packed = AttentionMetadata(batch, self._small_tiles).pack(bucket)
        self._graph_input[: len(packed)].copy_(upload(packed, self._device))
        self._graphs[bucket]()
        return self._graph_output

    def _graphed_pass(self, bucket: Capacity) -> None:
        logits = self._decoder(_CudaKernels(bucket.unpack(self._graph_input), self._small_tiles, self._cache))
        self._graph_output[: bucket.logits].copy_(logits)

    def _launch(self, batch: Batch) -> torch.Tensor:
        metadata = AttentionMetadata(batch, self._large_tiles)
        capacity = metadata.least_capacity
        tables = capacity.unpack(upload(metadata.pack(capacity), self._device))
        return self._decoder(_CudaKernels(tables, self._large_tiles, self._cache))


class _CudaKernels:
    add_and_norm = staticmethod(add_and_norm)
    silu_and_mul = staticmethod(silu_and_mul)

    def __init__(self, tables: Tables, tiling: Tiling, cache: PagedKVCache) -> None:
        self._columns = dict(zip(TokenMetadata._fields, tables.places.unbind(1), strict=True))
        self.token_ids = tables.token_ids
        self.positions = self._columns["position"]
        self.logit_rows = tables.logit_rows
        self._tables = tables
        self._tiling = tiling
        self._cache = cache

    @cached_property
    def _slots(self) -> torch.Tensor:
        return torch.where(self._columns["parts"] > 0, self._columns["slot"], self._cache.padding_slot).long()

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        self._cache.store(layer, self._slots, keys, values)

    def attend(self, layer: int, queries: torch.Tensor) -> torch.Tensor:
        cache, spec = self._cache.layers[layer], self._cache.specs[layer]
        return attend(queries, cache, spec, self._tables, self._tiling).flatten(1)

    def rope_and_store(self, layer: int, qkv: torch.Tensor, rope: Rope) -> torch.Tensor:
        return rope_and_store(qkv, self._tables.places, rope, self._cache.layers[layer])
