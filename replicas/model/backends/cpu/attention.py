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
        kernel = attention_kernel(
            spec.heads, spec.kv_heads, spec.first_value_head, spec.head_size, tensor.dtype
        )
        self.attend = partial(kernel, self.array, np.float32(spec.scale), np.float32(spec.softcap or 0))
        self.no_sinks = np.full(spec.heads, -np.inf, np.float32)


class PagedAttention:
    """For one batch, in all its layers."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._contexts: dict[int | None, _Contexts] = {}

    def __call__(self, queries: torch.Tensor, layer: CacheLayer, sinks: torch.Tensor | None) -> torch.Tensor:
        window, by_head = layer.spec.window, queries.float().numpy()
        if window not in self._contexts:
            self._contexts[window] = _Contexts(self._batch, window, layer.tensor.dtype)
        contexts, out = self._contexts[window], np.empty_like(by_head)
        sink_scores = layer.no_sinks if sinks is None else sinks.detach().float().numpy()
        layer.attend(sink_scores, by_head, *contexts.of_short_spans, out)
        for span in contexts.long_spans:
            out[span.rows] = span.attend(queries[span.rows], layer, sinks).float().numpy()
        return torch.from_numpy(out.reshape(len(out), -1)).type_as(queries)


class _Contexts:
    """What each token sees, in the layers that have one size of window."""

    def __init__(self, batch: Batch, window: int | None, dtype: torch.dtype) -> None:
        lengths, starts = batch.query_lengths, batch.page_starts * PAGE_SIZE
        pages = batch.window_pages if window else batch.pages
        slots = np.add.outer(pages * PAGE_SIZE, np.arange(PAGE_SIZE)).ravel()
        rows = np.flatnonzero((lengths < _LONG_SPAN).repeat(lengths))
        seen = batch.positions[rows] + 1
        ends = starts.repeat(lengths)[rows] + seen
        self.of_short_spans = rows, ends, np.minimum(seen, window) if window else seen, slots
        self.long_spans = [
            _LongSpan(batch, slice(*batch.query_starts[i : i + 2]), slots[starts[i] :], window, dtype)
            for i in np.flatnonzero(lengths >= _LONG_SPAN)
        ]


class _LongSpan:
    def __init__(
        self, batch: Batch, rows: slice, slots: np.ndarray, window: int | None, dtype: torch.dtype
    ) -> None:
        self.rows = rows
        positions = batch.positions[rows]
        oldest, stop = max(0, positions[0] - window + 1) if window else 0, positions[-1] + 1
        self._slots = torch.from_numpy(slots[oldest:stop])
        distance = torch.from_numpy(positions[:, None] - np.arange(oldest, stop))
        hidden = (distance < 0) | (distance >= window) if window else distance < 0
        # SDPA's own `is_causal` is wrong after a cached prefix. Additive, or each layer would convert it.
        self._mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)

    def attend(self, queries: torch.Tensor, layer: CacheLayer, sinks: torch.Tensor | None) -> torch.Tensor:
        spec, by_head = layer.spec, queries.transpose(0, 1)
        context = layer.tensor.index_select(0, self._slots).transpose(0, 1)
        keys, values = context[: spec.kv_heads], context[spec.first_value_head :]
        if spec.softcap or sinks is not None:
            return self._attend_by_hand(by_head, keys, values, spec, sinks)
        attended = scaled_dot_product_attention(
            by_head[None], keys[None], values[None], self._mask, scale=spec.scale, enable_gqa=True
        )
        return attended[0].transpose(0, 1)

    def _attend_by_hand(
        self,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        spec: AttentionSpec,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        """SDPA has neither soft-capping nor sinks. A head at a time, so that few scores are held at once."""
        attended = []
        for head, own_queries in enumerate(queries):
            kv_head = head * spec.kv_heads // spec.heads
            scores = (own_queries @ keys[kv_head].T).float().mul_(spec.scale)
            if spec.softcap:
                scores.div_(spec.softcap).tanh_().mul_(spec.softcap)
            mixed = scores.add_(self._mask).softmax(1).type_as(values) @ values[kv_head]
            if sinks is not None:
                mixed *= (scores.logsumexp(1, keepdim=True) - sinks[head]).sigmoid()
            attended.append(mixed)
        return torch.stack(attended, dim=1)
