"""A step of the fused decoder on a GPU. It only queues work, and never waits for it."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import torch

from replicas.model.cuda.attention import attend
from replicas.model.cuda.buckets import bucket_for, graph_buckets
from replicas.model.cuda.gpu import Gpu
from replicas.model.cuda.norm import add_and_norm
from replicas.model.cuda.plan import Capacity, Plan, Tables, Tiling, tilings
from replicas.model.cuda.rotation import rotate_and_store
from replicas.model.fused import FusedDecoder, Layer
from replicas.scheduling.sequence import Span
from replicas.transfer import upload


class CudaStep:
    def __init__(
        self,
        gpu: Gpu,
        decoder: FusedDecoder,
        max_step_tokens: int,
        cache: torch.Tensor,
        windows: list[int | None],
        page_size: int,
    ) -> None:
        self._decoder = decoder
        self._device = gpu.device
        self._page_size = page_size
        self._kernels = partial(_Kernels, decoder, cache, windows, page_size)
        self._small_tiles, self._large_tiles = tilings(decoder.heads, cache.shape[2] // 2, gpu.processors)

        self._buckets = graph_buckets(max_step_tokens, self._small_tiles)
        largest = self._buckets[-1]
        most_pages = largest.tokens * ceil(len(decoder.rotation) / page_size)
        self._graph_input = cache.new_zeros(largest.starts[-1] + most_pages, dtype=torch.int32)
        self._graph_output = cache.new_empty(largest.logits, decoder.vocabulary_size, dtype=torch.float32)
        # Largest first, so that the others fit in its memory. Zeros are padding, so the cache is untouched.
        self._graphs = {
            bucket: gpu.record(partial(self._graphed_pass, bucket)) for bucket in reversed(self._buckets)
        }
        self._launch([])  # compiles the kernels for large tiles

    def __call__(self, spans: list[Span]) -> torch.Tensor:
        bucket = bucket_for(spans, self._buckets)
        padded = self._launch(spans) if bucket is None else self._replay(spans, bucket)
        return padded[: sum(span.logits for span in spans)]

    def _replay(self, spans: list[Span], bucket: Capacity) -> torch.Tensor:
        packed = Plan(spans, self._page_size, self._small_tiles).pack(bucket)
        self._graph_input[: len(packed)].copy_(upload(packed, self._device))
        self._graphs[bucket]()
        return self._graph_output

    def _graphed_pass(self, bucket: Capacity) -> None:
        logits = self._forward(bucket.unpack(self._graph_input), self._small_tiles)
        self._graph_output[: bucket.logits].copy_(logits)

    def _launch(self, spans: list[Span]) -> torch.Tensor:
        plan = Plan(spans, self._page_size, self._large_tiles)
        capacity = plan.least_capacity
        return self._forward(capacity.unpack(upload(plan.pack(capacity), self._device)), self._large_tiles)

    def _forward(self, tables: Tables, tiling: Tiling) -> torch.Tensor:
        return self._decoder(tables.token_ids, tables.logit_rows, self._kernels(tables, tiling))


@dataclass(frozen=True)
class _Kernels:
    decoder: FusedDecoder
    cache: torch.Tensor
    windows: list[int | None]
    page_size: int
    tables: Tables
    tiling: Tiling

    def add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor
    ) -> torch.Tensor:
        return add_and_norm(residual, update, weight, self.decoder.epsilon)

    def attend(self, layer: Layer, qkv: torch.Tensor) -> torch.Tensor:
        decoder, cache, window = self.decoder, self.cache[layer.index], self.windows[layer.index]
        queries = rotate_and_store(
            qkv, self.tables.places, decoder.rotation, layer.head_norms, decoder.epsilon, cache
        )
        return attend(queries, cache, self.tables, self.tiling, self.page_size, window).flatten(1)
