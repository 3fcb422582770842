"""Runs a decoder on a GPU. A call only queues the work, and returns while the logits are being computed."""

from functools import cached_property, partial
from math import ceil

import torch
from transformers import PreTrainedConfig

from replicas.adapters.products import Part, Products
from replicas.model.backends.cuda.activation import silu_and_mul
from replicas.model.backends.cuda.adapters import StackedProducts
from replicas.model.backends.cuda.attention import attend
from replicas.model.backends.cuda.buckets import LONGEST_GRAPHED_SPAN, bucket_for, graph_buckets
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
from replicas.model.backends.interface import Decoder, Forward, QueuedStep, Rope
from replicas.model.backends.transfer import upload
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache, Scan
from replicas.model.linear.cuda import quantised_linear
from replicas.model.linear.dense import dense_linear
from replicas.model.linear.precision import Precision
from replicas.scheduling.batch import PAGE_SIZE, Batch, ImageRows
from replicas.settings import QUANTIZED_BITS, EngineSettings


class CudaBackend:
    can_fuse = True
    has_grouped_matmul = True
    memory_bound_tokens = 128

    def __init__(self, gpu: Gpu, settings: EngineSettings) -> None:
        dtype = getattr(torch, gpu.default_dtype if settings.dtype == "auto" else settings.dtype)
        layers = partial(dense_linear, dtype), partial(quantised_linear, gpu.capability, dtype)
        self.precision = Precision(
            gpu.device, dtype, dtype, QUANTIZED_BITS.get(settings.quantization), *layers
        )
        self.device = gpu.device
        self._gpu = gpu
        self._settings = settings

    def default_cache_bytes(self, config: PreTrainedConfig, is_fused: bool, one_sequence: int) -> int:
        free = self._gpu.memory().free_within(self._settings.gpu_share or 1)
        return room_for_cache(free - self._settings.adapter_bytes, config, self._settings, is_fused)

    def adapter_products(self, parts: list[Part]) -> Products:
        return StackedProducts(parts, self.precision.activations, self.device)

    def begin_step(self) -> QueuedStep:
        return self._gpu.begin_step()

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache, is_alone: bool) -> Forward:
        eager = _EagerForward(self._gpu, decoder, cache, states)
        logits = eager.launch(Batch.of([]), eager.large_tiles)  # compiles the kernels for large tiles
        # A scan's shapes follow the lengths of a step's spans, and a graph's are fixed. NCCL is not captured.
        if states.layers or not is_alone:
            return eager
        return _GraphedForward(self._gpu, self._settings, eager, logits.shape[1])


class _EagerForward:
    """Launches kernel by kernel."""

    def __init__(self, gpu: Gpu, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> None:
        self.decoder = decoder
        self.cache = cache
        self.small_tiles, self.large_tiles = tilings(cache.specs, gpu.processors)
        self._states = states

    def __call__(self, batch: Batch) -> torch.Tensor:
        has_prompts = batch.query_lengths.max() > LONGEST_GRAPHED_SPAN
        return self.launch(batch, self.large_tiles if has_prompts else self.small_tiles)[
            : len(batch.logit_rows)
        ]

    def launch(self, batch: Batch, tiling: Tiling) -> torch.Tensor:
        metadata = AttentionMetadata(batch, tiling)
        capacity = metadata.least_capacity
        tables = capacity.unpack(upload(metadata.pack(capacity), self._states.device))
        scan = Scan(batch, self._states) if self._states.layers else None
        return self.decoder(_CudaKernels(tables, tiling, self.cache, scan, batch.images))


class _GraphedForward:
    """Replays a CUDA graph for decodes and drafts."""

    def __init__(
        self, gpu: Gpu, settings: EngineSettings, eager: _EagerForward, vocabulary_size: int
    ) -> None:
        self._eager = eager
        self._tiling = eager.small_tiles
        self._device = gpu.device
        self._buckets = graph_buckets(settings.max_step_tokens, self._tiling)
        largest = self._buckets[-1]
        most_pages = largest.tokens * ceil(settings.max_model_len / PAGE_SIZE)
        self._graph_input = torch.zeros(
            largest.starts[-1] + 2 * most_pages, dtype=torch.int32, device=gpu.device
        )
        self._graph_output = torch.empty(
            largest.logits, vocabulary_size, dtype=torch.float32, device=gpu.device
        )
        # Largest first, so that the others fit in its memory. Zeros are padding, so no page is written.
        self._graphs = {
            bucket: gpu.record(partial(self._graphed_pass, bucket)) for bucket in reversed(self._buckets)
        }

    def __call__(self, batch: Batch) -> torch.Tensor:
        if not (bucket := bucket_for(batch, self._buckets)):
            return self._eager(batch)
        packed = AttentionMetadata(batch, self._tiling).pack(bucket)
        self._graph_input[: len(packed)].copy_(upload(packed, self._device))
        self._graphs[bucket]()
        return self._graph_output[: len(batch.logit_rows)]

    def _graphed_pass(self, bucket: Capacity) -> None:
        kernels = _CudaKernels(bucket.unpack(self._graph_input), self._tiling, self._eager.cache, None, None)
        self._graph_output[: bucket.logits].copy_(self._eager.decoder(kernels))


class _CudaKernels:
    add_and_norm = staticmethod(add_and_norm)
    silu_and_mul = staticmethod(silu_and_mul)

    def __init__(
        self, tables: Tables, tiling: Tiling, cache: PagedKVCache, scan: Scan | None, images: ImageRows | None
    ) -> None:
        self._columns = dict(zip(TokenMetadata._fields, tables.places.unbind(1), strict=True))
        self.token_ids = tables.token_ids
        self.rope_positions = self._columns["rope_position"]
        self.images = images
        self.logit_rows = tables.logit_rows
        self.long_rope = self._columns["long_rope"]
        self._tables = tables
        self._tiling = tiling
        self._cache = cache
        self._scan = scan

    @cached_property
    def _slots(self) -> list[torch.Tensor]:
        """Without a window, and with one. Padding goes to a layer's last slot."""
        is_token = self._columns["parts"] > 0
        return [torch.where(is_token, self._columns[name], -1).long() for name in ("slot", "window_slot")]

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        self._cache.store(layer, self._slots[bool(self._cache.specs[layer].window)], keys, values)

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        cache, spec = self._cache.layers[layer], self._cache.specs[layer]
        return attend(queries, cache, spec, self._tables, self._tiling, sinks).flatten(1)

    def scan(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        assert self._scan, "a recurrent model is never graphed"
        return self._scan(layer, recurrence, *inputs)

    def rope_and_store(self, layer: int, qkv: torch.Tensor, rope: Rope) -> torch.Tensor:
        has_window = bool(self._cache.specs[layer].window)
        return rope_and_store(qkv, self._tables.places, rope, self._cache.layers[layer], has_window)
