"""Chooses the kind of layer for each matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn

from replicas.model.checkpoints.stored import read, unpacked
from replicas.model.quantised import Matrix

_FEW_OUTPUTS = 160
"""A matrix with no more outputs keeps 8 bits: it is small, and often a router, where errors switch experts.
"""


@dataclass(frozen=True)
class Precision:
    device: torch.device
    activations: torch.dtype
    cache: torch.dtype
    bits: int | None
    """The bits that wider weights are quantised to. With None they stay as in the checkpoint."""
    plain_layer: Callable[[torch.Tensor, torch.Tensor | None], nn.Module]
    quantised_layer: Callable[[Matrix, int, torch.Tensor | None], nn.Module]
    """Takes (weight, most bits, bias). For both factories, the weight and the bias are on the device."""

    def linear(self, weight: torch.Tensor, bias: torch.Tensor | None, is_head: bool = False) -> nn.Module:
        bits = self.bits and (8 if is_head or len(weight) <= _FEW_OUTPUTS else self.bits)
        matrices = read(weight)
        sizes = [matrix.shape[0] for matrix in matrices]
        biases = [None] * len(sizes) if bias is None else self.tensor(bias).split(sizes)
        layers = [self._layer(matrix, each, bits) for matrix, each in zip(matrices, biases, strict=True)]
        return _Concatenated(layers) if layers[1:] else layers[0]

    def tensor(self, weight: torch.Tensor) -> torch.Tensor:
        """Loads a weight that is not a linear layer's, as an ordinary tensor."""
        return unpacked(weight).to(self.device, self.activations)

    def _layer(self, matrix: Matrix, bias: torch.Tensor | None, bits: int | None) -> nn.Module:
        matrix = matrix.to(self.device)
        if isinstance(matrix, torch.Tensor):
            return self.quantised_layer(matrix, bits, bias) if bits else self.plain_layer(matrix, bias)
        layer = self.quantised_layer(replace(matrix, input_order=None), min(bits or 8, matrix.bits), bias)
        return layer if matrix.input_order is None else _Reordered(layer, matrix.input_order)


def dense_linear(dtype: torch.dtype, weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Module:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


class _Concatenated(nn.ModuleList):
    """For fused projections that a checkpoint has quantised in different ways."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([layer.forward(inputs) for layer in self], dim=-1)


class _Reordered(nn.Module):
    def __init__(self, layer: nn.Module, input_order: torch.Tensor) -> None:
        super().__init__()
        self._layer, self._input_order = layer, input_order

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._layer.forward(inputs.index_select(-1, self._input_order))
        return outputs
