"""The interface that a back end implements to apply LoRA adapters."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

NO_ADAPTER = -1


class LoraSlice(NamedTuple):
    """One module's slice of a linear layer, which may fuse several modules or hold a rank's shard of one."""

    module: str
    inputs: range
    outputs: range
    """`inputs` and `outputs` are indices into the whole, unsharded module."""
    column: int
    """Where the slice starts among the layer's outputs."""


AddLora = Callable[[range, torch.Tensor, torch.Tensor], torch.Tensor]
"""(a layer's slices, inputs, base outputs) -> outputs with LoRA added. May work in place."""


class LoraKernels(Protocol):
    dtype: torch.dtype
    """The dtype in which adapters must be loaded."""

    def compile_kernels(self) -> None:
        """Called off the engine's thread, before an adapter's first step."""

    def for_rows(self, owners: torch.Tensor) -> AddLora:
        """`owners` is each row's adapter index, as the back end has assigned them for this step."""
