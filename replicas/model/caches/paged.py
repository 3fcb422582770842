"""The KV cache's memory. Which sequence holds which page is the scheduler's business."""

from dataclasses import dataclass

import torch

from replicas.scheduling.batch import PAGE_SIZE


@dataclass(frozen=True)
class AttentionSpec:
    """What one layer asks of attention."""

    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int | None
    """How many tokens a token looks back over, itself included. None is all of them."""


def page_bytes(specs: list[AttentionSpec], dtype: torch.dtype) -> int:
    return sum(PAGE_SIZE * 2 * spec.kv_heads * spec.head_size * dtype.itemsize for spec in specs)


class PagedKVCache:
    def __init__(
        self, specs: list[AttentionSpec], page_count: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.specs = specs
        self.padding_slot = page_count * PAGE_SIZE
        """It is in no page, so the rows that pad a CUDA graph can be written to it."""
        # Left uninitialised, so that on a CPU a page costs no memory until it is first written.
        self.layers = [
            torch.empty(self.padding_slot + 1, 2 * spec.kv_heads, spec.head_size, dtype=dtype, device=device)
            for spec in specs
        ]
        """Each is [slot, key heads then value heads, head size]."""

    def store(self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.layers[layer].index_copy_(0, slots, torch.cat((keys, values), dim=1))
