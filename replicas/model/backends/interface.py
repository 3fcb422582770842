"""The interface between a model and a device. Tensors of heads are [token, head, head size]."""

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
    """The weights of the QK RMS norms, which come before RoPE."""
    epsilon: float


class Kernels(Protocol):
    """One batch on a device, and the operations on it. There may be rows of padding at the end."""

    token_ids: torch.Tensor
    rope_positions: torch.Tensor
    logit_rows: torch.Tensor
    long_rope: torch.Tensor
    images: ImageRows | None
    adapter_owners: torch.Tensor | None
    """Each token's adapter index, for `LoraKernels.for_rows`. None if no token has an adapter."""

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Writes the batch's keys and values to the KV cache."""

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        """Causal attention over the KV cache, after `store`. Returns a row for each token.

        A head's attention sink is one more score in its softmax, with no value.
        """

    def scan(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        """Runs each span through a recurrence, starting from its sequence's state snapshot."""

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
    """The operations on whole rows of logits. No call waits for a GPU."""

    rows_at_once: int
    """How many rows get their penalties and noise together."""

    def top_logits(self, logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each row: the top token ids and logits, less any negligible ones, and the logsumexp."""

    def best(self, scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The top token ids and scores of each row, in descending order. NaN sorts first."""

    def apply_masks(self, logits: torch.Tensor, bitmask: np.ndarray) -> None:
        """Sets the logits of forbidden tokens to minus infinity, in place."""

    def gumbel_noise(self, keys: np.ndarray, size: int) -> torch.Tensor:
        """Gumbel noise as [key, token id]."""

    def least_kept(self, scores: torch.Tensor, top_k: np.ndarray, top_p: np.ndarray) -> torch.Tensor:
        """For each row, the lowest score that survives top-k and then top-p.

        Each row's best score must be 0. A row of NaN gets an arbitrary threshold.
        """


class DeviceStep(Protocol):
    """One step's work on a device, which may run while the host continues."""

    def end_forward(self) -> None:
        """Marks that the forward pass has been queued."""

    def download(self, records: torch.Tensor) -> None:
        """Queues the copy of the step's row records to the host."""

    def wait(self) -> tuple[np.ndarray, float]:
        """The row records, and the seconds that the forward pass took. Does not wait for later steps."""


class Backend(Protocol):
    device: torch.device
    precision: Precision
    can_fuse: bool
    """Whether the back end has the fused decoder's kernels in this precision."""
    has_grouped_matmul: bool
    """Whether torch multiplies all of a layer's experts in one call, from weights as they are stored."""
    memory_bound_tokens: int
    """How many tokens could be computed in the time that a step spends reading the weights."""
    is_asynchronous: bool
    """Whether a call only queues its work, so that a step can start before the guide judges the last."""
    long_prompt_tokens: int | None
    """As in `StepLimits`."""
    sampling: SamplingKernels

    def default_cache_bytes(self, one_sequence: int, run_largest_step: Callable[[], None]) -> int:
        """Called after the weights are loaded. `one_sequence` is what the longest sequence takes."""

    def adapter_products(self, parts: list[Part]) -> Products:
        """`parts` is still being filled, and is complete by the first step."""

    def begin_step(self) -> DeviceStep: ...

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        """Returns an eager forward pass over these caches."""

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_alone: bool) -> Forward:
        """Wraps the result of `bind` in CUDA graphs, where the device has them."""
