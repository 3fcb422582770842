"""Attention over the paged KV cache, and the seam through which transformers models call it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from replicas.model.layout import AttentionGroup, StepLayout

ATTENTION_NAME = "gramserve"


def _call_attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    attend: Callable[..., torch.Tensor],
    **extras: Any,
) -> tuple[torch.Tensor, None]:
    """transformers hands a forward pass's unknown keywords down to here, so each pass brings its `attend`."""
    return attend(module, query, key, value, attention_mask=attention_mask, **extras), None


# With no mask function under this name, transformers builds no masks.
AttentionInterface.register(ATTENTION_NAME, _call_attend)


class PagedAttention:
    """One step's attention. `cache` is [layer, slot, key heads then value heads, head size]."""

    def __init__(self, cache: torch.Tensor, windows: list[int | None], layout: StepLayout) -> None:
        self._cache = cache
        self._windows = windows
        self._layout = layout
        self._masks = {
            window: [causal_mask(group, window, cache.dtype) for group in layout.groups]
            for window in set(windows)
        }

    def __call__(
        self,
        module: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scaling: float | None = None,
        **_: Any,
    ) -> torch.Tensor:
        """Takes [1, head, token, head size] and returns [1, token, head, head size], as transformers does."""
        cache = self._cache[module.layer_idx]
        cache.index_copy_(0, self._layout.slots, torch.cat((key, value), dim=1)[0].transpose(0, 1))
        queries = query[0].transpose(0, 1)
        masks = self._masks[self._windows[module.layer_idx]]
        outputs = [
            attend_to_pages(queries[group.rows], cache, group, mask, scaling)
            for group, mask in zip(self._layout.groups, masks, strict=True)
        ]
        return torch.cat(outputs)[None]


def attend_to_pages(
    queries: torch.Tensor, cache: torch.Tensor, group: AttentionGroup, mask: torch.Tensor, scale: float | None
) -> torch.Tensor:
    context = cache.index_select(0, group.context_slots.flatten()).unflatten(0, group.context_slots.shape)
    keys, values = context.transpose(1, 2).chunk(2, dim=1)
    queries = queries.unflatten(0, group.positions.shape).transpose(1, 2)
    output = scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)
    return output.transpose(1, 2).flatten(0, 1)


def causal_mask(group: AttentionGroup, window: int | None, dtype: torch.dtype) -> torch.Tensor:
    """[span, 1, token, position]. SDPA's own `is_causal` is wrong after a cached prefix."""
    context = torch.arange(group.context_slots.shape[1], device=group.positions.device)
    distance = group.positions[:, None, :, None] - context
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    # Additive, or SDPA would convert it again in every layer.
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
