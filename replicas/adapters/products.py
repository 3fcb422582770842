"""What adapters ask of a device."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

NO_ADAPTER = -1


class Part(NamedTuple):
    """A module of the model's within a layer, which may join several, or hold a rank's share of one."""

    module: str
    inputs: range
    outputs: range
    """These two count in the whole module."""
    column: int
    """Where those outputs start among the layer's."""


Addition = Callable[[range, torch.Tensor, torch.Tensor], torch.Tensor]
"""From a layer's parts, its rows of inputs and its outputs, which it may change, to the adapted outputs."""


class Products(Protocol):
    dtype: torch.dtype
    """In which it wants adapters."""

    def get_ready(self) -> None:
        """Called off the engine's thread, before an adapter's first step."""

    def for_rows(self, owners: torch.Tensor) -> Addition:
        """`owners` has each row's adapter, as the back end has numbered them for this step."""
