"""The interface between a model and a device. Tensors of heads are [token, head, head size]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from replicas.adapters.kernels import LoraKernels, LoraSlice
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache
from replicas.model.precision import Precision
from replicas.sampling.kernels import SamplingKernels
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
    adapter_indices: torch.Tensor | None
    """Each token's adapter index, for `LoraKernels.for_rows`. None if no token has an adapter."""
    min_scan_chunk: int
    """The fewest tokens that a chunked scan's kernels take as one chunk."""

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
    weight_dtype: torch.dtype
    """The dtype of weights that are not quantised."""
    can_fuse: bool
    """Whether the back end has the fused decoder's kernels in this precision."""
    has_grouped_matmul: bool
    """Whether torch multiplies all of a layer's experts in one call, from weights as they are stored."""
    memory_bound_tokens: int
    """How many tokens could be computed in the time that a step spends reading the weights."""
    is_asynchronous: bool
    """Whether a call only queues its work, so that a step can start before the guide judges the last."""
    encodes_images_in_pieces: bool
    """Whether the vision tower is slow enough that its work must be split up, to let steps run between."""
    long_prompt_tokens: int | None
    """The chunk size that long prompts share, if they are paced. See `StepLimits`."""
    sampling: SamplingKernels

    def default_cache_bytes(self, max_sequence_bytes: int, run_largest_step: Callable[[], None]) -> int:
        """Called after the weights are loaded. `max_sequence_bytes` is what the longest sequence takes."""

    def lora_kernels(self, parts: list[LoraSlice]) -> LoraKernels:
        """`parts` is still being filled, and is complete by the first step."""

    def begin_step(self) -> DeviceStep: ...

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        """Returns an eager forward pass over these caches."""

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_single_rank: bool) -> Forward:
        """Wraps the result of `bind` in CUDA graphs, where the device has them."""
