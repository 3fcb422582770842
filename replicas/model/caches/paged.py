"""The paged KV cache's tensors. The scheduler decides which sequence holds which page."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.transfer import allocate, upload


@dataclass(frozen=True)
class AttentionSpec:
    """One attention layer's shape and options."""

    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int | None
    """The sliding window in tokens, including the query's own. None is full attention."""
    softcap: float | None = None
    """Scores are soft-capped by a tanh to stay within this."""
    is_latent: bool = False
    """MLA: the keys serve as the values too, and are stored once."""
    shares_kv_with: int | None = None
    """The earlier layer whose KV cache this layer reads. Such a layer stores nothing itself."""
    has_bidirectional_images: bool = False
    """Whether attention is bidirectional within an image: a row sees up to `Batch.horizons`."""

    @property
    def first_value_head(self) -> int:
        return 0 if self.is_latent else self.kv_heads

    @property
    def slot_shape(self) -> tuple[int, int]:
        """Key heads then value heads, by head size."""
        return self.first_value_head + self.kv_heads, self.head_size


class PageTable:
    """Each running sequence's pages (vLLM's block table). Stays on the device: a step sends new entries."""

    def __init__(self, sequences: int, max_model_len: int, device: torch.device) -> None:
        # An even width keeps both halves aligned, or Triton would compile a kernel for each.
        self._width = 2 * ceil(max_model_len / (2 * PAGE_SIZE))
        self._entries = torch.zeros(2, sequences * self._width, dtype=torch.int64, device=device)

    def pages_for(self, spec: AttentionSpec) -> torch.Tensor:
        """The table for this kind of layer, flattened."""
        return self._entries[int(bool(spec.window))]

    def starts(self, batch: Batch) -> np.ndarray:
        """Where each span's row starts in the flattened table."""
        starts: np.ndarray = batch.indices * self._width
        return starts

    def update(self, batch: Batch) -> None:
        entries = batch.page_entries[1:].copy()
        entries[0] += batch.page_entries[0] * self._width
        on_device = upload(entries, self._entries.device)
        self._entries.index_copy_(1, on_device[0], on_device[1:])


class PagedKVCache:
    def __init__(
        self,
        specs: list[AttentionSpec],
        pages: int,
        window_pages: int,
        dtype: torch.dtype,
        device: torch.device,
        table: PageTable,
    ) -> None:
        self.specs = specs
        self.table = table
        self.layers: list[torch.Tensor] = []
        """Each layer's keys and values, as [slot, *slot shape].

        The last slot is in no page, and takes a CUDA graph's padding rows. The CPU's kernels use their own
        layout within a page.
        """
        for spec in specs:
            if spec.shares_kv_with is None:
                slots = (window_pages if spec.window else pages) * PAGE_SIZE + 1
                self.layers.append(allocate((slots, *spec.slot_shape), dtype, device))
            else:
                self.layers.append(self.layers[spec.shares_kv_with])

    def store(self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.layers[layer][slots] = keys if self.specs[layer].is_latent else torch.cat((keys, values), dim=1)
