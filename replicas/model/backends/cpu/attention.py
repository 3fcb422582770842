"""Causal attention over the paged KV cache, for a ragged batch.

Decodes and drafts go to our kernel, which reads the cache where it lies: gathering a context would cost more
than the arithmetic. For a prefill chunk the copy is worth it, so that goes to torch's SDPA.
"""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from replicas.model.backends.cpu.kernels import STORED_AS, attention_kernel
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import PAGE_SIZE, Batch

_LONG_SPAN = 32


class CacheLayer:
    """One layer's cache as the kernels take it. It is made once, since each conversion costs microseconds."""

    def __init__(self, spec: AttentionSpec, tensor: torch.Tensor) -> None:
        self.spec, self.tensor, self.array = spec, tensor, tensor.view(STORED_AS[tensor.dtype]).numpy()
        kernel = attention_kernel(spec.heads, spec.kv_heads, spec.head_size, tensor.dtype)
        self.attend = partial(kernel, self.array, np.float32(spec.scale))


class PagedAttention:
    """For one batch, in all its layers."""

    def __init__(self, batch: Batch) -> None:
        lengths, context_starts = batch.query_lengths, batch.page_starts * PAGE_SIZE
        self._context_slots = np.add.outer(batch.pages * PAGE_SIZE, np.arange(PAGE_SIZE)).ravel()
        self._short_rows = np.flatnonzero((lengths < _LONG_SPAN).repeat(lengths))
        self._context_lengths = batch.positions[self._short_rows] + 1
        self._context_ends = context_starts.repeat(lengths)[self._short_rows] + self._context_lengths
        self._long_spans = [
            _LongSpan(batch, slice(*batch.query_starts[i : i + 2]), self._context_slots[context_starts[i] :])
            for i in np.flatnonzero(lengths >= _LONG_SPAN)
        ]

    def __call__(self, queries: torch.Tensor, layer: CacheLayer) -> torch.Tensor:
        window, by_head = layer.spec.window, queries.float().numpy()
        lengths = np.minimum(self._context_lengths, window) if window else self._context_lengths
        out = np.empty_like(by_head)
        layer.attend(by_head, self._short_rows, self._context_ends, lengths, self._context_slots, out)
        for span in self._long_spans:
            out[span.rows] = span.attend(queries[span.rows], layer.tensor, layer.spec).float().numpy()
        return torch.from_numpy(out.reshape(len(out), -1)).type_as(queries)


class _LongSpan:
    def __init__(self, batch: Batch, rows: slice, context_slots: np.ndarray) -> None:
        self.rows = rows
        self._positions = torch.from_numpy(batch.positions[rows])
        self._slots = torch.from_numpy(context_slots[: batch.positions[rows.stop - 1] + 1])
        self._masks: dict[int | None, torch.Tensor] = {}

    def attend(self, queries: torch.Tensor, cache: torch.Tensor, spec: AttentionSpec) -> torch.Tensor:
        if spec.window not in self._masks:
            self._masks[spec.window] = self._causal_mask(spec.window, cache.dtype)
        keys, values = cache.index_select(0, self._slots)[None].transpose(1, 2).chunk(2, dim=1)
        by_head, mask = queries[None].transpose(1, 2), self._masks[spec.window]
        attended = scaled_dot_product_attention(
            by_head, keys, values, mask, scale=spec.scale, enable_gqa=True
        )
        return attended[0].transpose(0, 1)

    def _causal_mask(self, window: int | None, dtype: torch.dtype) -> torch.Tensor:
        """SDPA's own `is_causal` is wrong after a cached prefix."""
        distance = self._positions[:, None] - torch.arange(len(self._slots))
        hidden = (distance < 0) | (distance >= window) if window else distance < 0
        # Additive, or SDPA would convert it again in every layer.
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
