"""A step of the fused decoder on a CPU."""

from itertools import accumulate

import numba
import numpy as np
import torch

from replicas.model import cpu_kernels
from replicas.model.attention import attend_to_pages, causal_mask
from replicas.model.fused import FusedDecoder, Layer
from replicas.model.layout import AttentionGroup
from replicas.scheduling.sequence import Span

# From this many tokens, a span repays gathering its context for torch's attention, which works in tiles.
_LONG_SPAN = 32


class CpuStep:
    def __init__(
        self, decoder: FusedDecoder, cache: torch.Tensor, windows: list[int | None], page_size: int
    ) -> None:
        numba.set_num_threads(min(torch.get_num_threads(), numba.get_num_threads()))
        self.decoder = decoder
        self.cache = cache
        self.windows = windows
        self.page_size = page_size

    def __call__(self, spans: list[Span]) -> torch.Tensor:
        ends = list(accumulate(map(len, spans)))
        logit_rows = [
            row for span, end in zip(spans, ends, strict=True) for row in range(end - span.logits, end)
        ]
        token_ids = torch.tensor([token_id for span in spans for token_id in span.token_ids])
        return self.decoder(
            token_ids, torch.tensor(logit_rows, dtype=torch.long), _Kernels(self, spans, ends)
        )


class _Kernels:
    def __init__(self, step: CpuStep, spans: list[Span], ends: list[int]) -> None:
        self._decoder, self._cache, self._windows = step.decoder, step.cache, step.windows
        self._arrays, self._rotation = step.cache.numpy(), step.decoder.rotation.numpy()
        self._kv_heads, self._head_size = step.cache.shape[2] // 2, step.cache.shape[3]
        self._attend = cpu_kernels.attention_kernel(step.decoder.heads, self._kv_heads, self._head_size)

        in_page = np.arange(step.page_size)
        contexts = [
            np.add.outer(np.array(span.sequence.pages) * step.page_size, in_page).ravel()[: span.stop]
            for span in spans
        ]
        lengths = list(map(len, spans))
        self._context_slots = np.concatenate(contexts)
        self._positions = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        context_starts = np.cumsum([0, *(span.stop for span in spans[:-1])])
        places = np.repeat(context_starts, lengths) + self._positions
        self._slots = self._context_slots[places]

        self._short_rows = np.flatnonzero(np.repeat(np.array(lengths) < _LONG_SPAN, lengths))
        self._context_ends = places[self._short_rows] + 1
        seen = self._positions[self._short_rows] + 1
        self._context_lengths = {w: seen if w is None else np.minimum(seen, w) for w in set(step.windows)}
        self._long_spans = [
            AttentionGroup(
                slice(end - len(span), end),
                torch.arange(span.start, span.stop)[None],
                torch.from_numpy(context)[None],
            )
            for span, end, context in zip(spans, ends, contexts, strict=True)
            if len(span) >= _LONG_SPAN
        ]
        self._masks = {
            w: [causal_mask(g, w, torch.float32) for g in self._long_spans] for w in set(step.windows)
        }

    def add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor
    ) -> torch.Tensor:
        cpu_kernels.add_and_norm(residual.numpy(), update.numpy(), weight.numpy(), self._decoder.epsilon)
        return update

    def attend(self, layer: Layer, qkv: torch.Tensor) -> torch.Tensor:
        heads, epsilon, window = self._decoder.heads, self._decoder.epsilon, self._windows[layer.index]
        by_head, cache = qkv.numpy().reshape(len(qkv), -1, self._head_size), self._arrays[layer.index]
        if layer.head_norms:
            cpu_kernels.norm_heads(by_head, 0, heads, layer.head_norms[0].numpy(), epsilon)
            cpu_kernels.norm_heads(
                by_head, heads, heads + self._kv_heads, layer.head_norms[1].numpy(), epsilon
            )
        cpu_kernels.rotate_and_store(by_head, self._positions, self._slots, self._rotation, cache)
        out = np.empty((len(qkv), heads, self._head_size), np.float32)
        lengths = self._context_lengths[window]
        self._attend(by_head, cache, self._short_rows, self._context_ends, lengths, self._context_slots, out)
        for group, mask in zip(self._long_spans, self._masks[window], strict=True):
            queries = torch.from_numpy(by_head[group.rows, :heads])
            out[group.rows] = attend_to_pages(queries, self._cache[layer.index], group, mask, None).numpy()
        return torch.from_numpy(out.reshape(len(qkv), -1))
