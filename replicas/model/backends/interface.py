"""What an architecture asks of a device. Tensors of heads are [token, head, head size]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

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
    adapter_owners: torch.Tensor | None
    """Each token's adapter, for `Products.for_rows`. None if no token has one."""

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


class SamplingKernels(Protocol):
    """The operations on whole rows of logits. None waits for a GPU."""

    rows_at_once: int
    """How many rows get their penalties and noise together."""

    def top_logits(self, logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """By row: its likeliest tokens' ids and logits, less any negligible ones, and its logsumexp."""

    def best(self, scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids and scores of each row's best, the best first. A NaN counts as the best."""

    def apply_masks(self, logits: torch.Tensor, bitmask: np.ndarray) -> None:
        """Sets the logits of forbidden tokens to minus infinity, in place."""

    def gumbel_noise(self, keys: np.ndarray, size: int) -> torch.Tensor:
        """[key, token id]"""

    def least_kept(self, scores: torch.Tensor, top_k: np.ndarray, top_p: np.ndarray) -> torch.Tensor:
        """By row, the least score in the smallest set that holds `top_p` of the mass of the `top_k` best.

        Each row's best score is 0. A row of NaN gets some floor or other.
        """


class DeviceStep(Protocol):
    """One step's work on a device, which may go through it while the host goes on."""

    def end_forward(self) -> None:
        """Marks that the forward pass has been queued."""

    def download(self, records: torch.Tensor) -> None:
        """Queues the copy of the step's results."""

    def wait(self) -> tuple[np.ndarray, float]:
        """Those results, and the seconds that the forward pass took. It waits for no later step."""


class Backend(Protocol):
    device: torch.device
    precision: Precision
    can_fuse: bool
    """Whether it has the kernels of the fused decoder in this precision."""
    has_grouped_matmul: bool
    """Whether torch multiplies all of a layer's experts in one call, from weights as they are stored."""
    memory_bound_tokens: int
    """How many tokens could be computed in the time that a step spends reading the weights."""
    is_asynchronous: bool
    """Whether a call only queues its work, so that a step can be launched before the last one is judged."""
    long_prompt_tokens: int | None
    """As in `StepLimits`."""
    sampling: SamplingKernels

    def default_cache_bytes(self, one_sequence: int, run_largest_step: Callable[[], None]) -> int:
        """Asked once the weights are in place. `one_sequence` is what the longest sequence takes."""

    def adapter_products(self, parts: list[Part]) -> Products:
        """`parts` is complete by the first step."""

    def begin_step(self) -> DeviceStep: ...

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        """Every pass launches its kernels one by one."""

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_alone: bool) -> Forward:
        """A faster form of what `bind` gave, if there is one. `is_alone` is false among other ranks."""
