"""Linear layers for x86 CPUs: 16-bit weights in FBGEMM's layout, 32-bit arithmetic.

Decoding is bound by reading the weights, so these are about three times as fast as `nn.Linear` in float32.
"""

import torch
from torch import nn

_MULTIPLY = torch.ops.quantized.linear_dynamic_fp16.default


class PackedLinear(nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        bias = None if bias is None else bias.detach().to(torch.float32, copy=True)
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.detach().float(), bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = _MULTIPLY(inputs, self._packed)
        return outputs


def can_pack() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")
