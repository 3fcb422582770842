"""What an architecture asks of a device. Tensors of heads are [token, head, head size]."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import torch
from transformers import PreTrainedConfig

from replicas.adapters.products import Part, Products
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache
from replicas.model.linear.precision import Precision
from replicas.scheduling.batch import Batch, ImageRows


@dataclass(frozen=True)
class Rope:
    """What the fused decoder does to one layer's queries and keys before attention."""

    angles: torch.Tensor
    """[position, cosine or sine, half the head size], in float32."""
    head_norms: tuple[torch.Tensor, torch.Tensor] | None
    """The weights of the RMS norm that each query head and each key head goes through first."""
    epsilon: float


class Kernels(Protocol):
    """One batch on a device, and the operations on it. There may be rows of padding at the end."""

    token_ids: torch.Tensor
    rope_positions: torch.Tensor
    logit_rows: torch.Tensor
    long_rope: torch.Tensor
    images: ImageRows | None

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Writes the batch's keys and values to the KV cache."""

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        """Causal attention over the KV cache, which holds the batch by now. Returns a row for each token.

        A head's sink is one more score in its softmax, with no value.
        """

    def scan(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        """Takes each span through a recurrence, from the snapshot before it."""

    def rope_and_store(self, layer: int, qkv: torch.Tensor, rope: Rope) -> torch.Tensor:
        """Splits a fused projection, rotates it, and does `store`. Returns the queries."""

    def add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        """Adds `update` to `residual` in place, and returns the RMS norm of the sum."""

    def silu_and_mul(self, gate_up: torch.Tensor) -> torch.Tensor:
        """The SiLU of each row's first half, times its second half."""


Decoder = Callable[[Kernels], torch.Tensor]
"""A model's forward pass. It returns logits for `logit_rows`."""
Forward = Callable[[Batch], torch.Tensor]
"""A decoder that is bound to a device and a cache. The next call may overwrite the logits."""


class QueuedStep(Protocol):
    """A step on a device that works through a queue while the host goes on."""

    def end_forward(self) -> None:
        """Marks that the forward pass has been queued."""

    def end(self) -> None:
        """Marks that all of it has."""

    def results(self) -> AbstractContextManager[float]:
        """Waits for it, and gives the forward pass's seconds. Within, nothing waits for a later step."""


class Backend(Protocol):
    device: torch.device
    precision: Precision
    can_fuse: bool
    """Whether it has the kernels of the fused decoder in this precision."""
    has_grouped_matmul: bool
    """Whether torch multiplies all of a layer's experts in one call, from weights as they are stored."""
    memory_bound_tokens: int
    """How many tokens could be computed in the time that a step spends reading the weights."""

    def default_cache_bytes(self, config: PreTrainedConfig, is_fused: bool, one_sequence: int) -> int:
        """Asked once the weights are in place. `one_sequence` is what the longest sequence takes."""

    def adapter_products(self, parts: list[Part]) -> Products:
        """`parts` is complete by the first step."""

    def begin_step(self) -> QueuedStep | None:
        """None where a call returns only once its work is done."""

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache, is_alone: bool) -> Forward:
        """A decoder that is not alone talks to other ranks."""
