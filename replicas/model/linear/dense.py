"""Linear layers that multiply their weights as they are, and what every kind of linear layer offers."""

from collections.abc import Callable

import torch
from torch import nn

MakeLinear = Callable[[torch.Tensor, torch.Tensor | None], nn.Module]
"""Makes a layer from a checkpoint's weight and bias. Each way of storing weights has one."""


def dense_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Module:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer
