"""Quantised linear layers for GPUs: torch's int4 and FP8 matmuls where they apply, else our kernel."""

import torch
from torch import nn
from torch.nn.functional import pad

from replicas.model.backends.cuda.matmul import multiply_codes
from replicas.model.quantised import FP8_LEVELS, INT4_LEVELS, Matrix, Quantised, quantise

# The lowest compute capability for each of torch's matmuls.
_INT4_PRODUCT, _FP8_PRODUCT = (8, 0), (9, 0)
_INT4_GROUPS = (256, 128, 64, 32)
_INNER_TILES = 8
_WEIGHTS_AT_ONCE = 1 << 26
_LARGEST_FP8 = 448.0


def quantised_linear(
    capability: tuple[int, int], dtype: torch.dtype, weight: Matrix, bits: int, bias: torch.Tensor | None
) -> nn.Module:
    if isinstance(weight, torch.Tensor) or weight.bits > bits:
        weight = quantise(weight, bits, weights_at_once=_WEIGHTS_AT_ONCE)
    outputs, inputs = weight.shape
    if dtype == torch.bfloat16 and outputs % 16 == 0 and inputs % (16 * _INNER_TILES) == 0:
        if capability >= _INT4_PRODUCT and weight.has_levels(INT4_LEVELS) and weight.splits_into(32):
            return Int4Linear(weight, bias)
        is_by_row = weight.group >= inputs and weight.offsets is None
        if capability >= _FP8_PRODUCT and weight.has_levels(FP8_LEVELS) and is_by_row:
            return Fp8Linear(weight, bias)
    return CodesLinear(weight, bias)


class _Linear(nn.Module):
    def __init__(self, weight: Quantised, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._outputs, self._bias = weight.shape[0], bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        shape = *inputs.shape[:-1], self._outputs
        if not inputs.numel():  # a prefill chunk in the middle of a prompt has no logit rows
            return inputs.new_empty(shape)
        outputs = self._multiply(inputs.flatten(0, -2).contiguous()).view(shape)
        return outputs if self._bias is None else outputs.add_(self._bias)

    def _multiply(self, rows: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


class Int4Linear(_Linear):
    def __init__(self, weight: Quantised, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        groups = (each for each in _INT4_GROUPS if weight.splits_into(each) and weight.shape[1] % each == 0)
        weight = weight.regrouped(next(groups))
        pairs = weight.codes[:, 0::2] << 4 | weight.codes[:, 1::2]
        self._group, self._packed = weight.group, torch._convert_weight_to_int4pack(pairs, _INNER_TILES)
        # torch's zero point is the weight that code 8 stands for.
        middles = 8 * weight.scales + (0 if weight.offsets is None else weight.offsets)
        self._factors = torch.stack((weight.scales.T, middles.T), dim=2).bfloat16().contiguous()

    def _multiply(self, rows: torch.Tensor) -> torch.Tensor:
        return torch._weight_int4pack_mm(rows, self._packed, self._group, self._factors)


class Fp8Linear(_Linear):
    """Activations get a dynamic FP8 scale for each token, so no request changes another's result."""

    def __init__(self, weight: Quantised, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        self._weight, self._scales = weight.codes.view(torch.float8_e4m3fn).T, weight.scales.view(1, -1)

    def _multiply(self, rows: torch.Tensor) -> torch.Tensor:
        scales = rows.abs().amax(1, keepdim=True).float().clamp_(min=1e-12) / _LARGEST_FP8
        rounded = (rows / scales).clamp_(-_LARGEST_FP8, _LARGEST_FP8).to(torch.float8_e4m3fn)
        return torch._scaled_mm(rounded, self._weight, scales, self._scales, out_dtype=rows.dtype)


class CodesLinear(_Linear):
    def __init__(self, weight: Quantised, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias)
        codes = weight.codes
        if weight.bits == 4:
            codes = pad(codes, (0, codes.shape[1] % 2))
            codes = codes[:, 0::2] | codes[:, 1::2] << 4
        offsets = None if weight.offsets is None else weight.offsets.contiguous()
        self._weights = codes.contiguous(), weight.levels, weight.scales.contiguous(), offsets, weight.group

    def _multiply(self, rows: torch.Tensor) -> torch.Tensor:
        return multiply_codes(rows, *self._weights)
