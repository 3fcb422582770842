"""Linear layers for CPUs, which lay their weights out as `matmul.py` reads them."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import pad

from replicas.model.backends.cpu.compiling import Kernel
from replicas.model.backends.cpu.instructions import STORED_AS
from replicas.model.backends.cpu.matmul import GROUPS, ROTATED, TILE, multiply_codes, multiply_float16
from replicas.model.quantised import Matrix, Quantised, in_groups, quantise
from replicas.transfer import huge_pages

_HADAMARD = torch.tensor([[(-1.0) ** (i & j).bit_count() for j in range(ROTATED)] for i in range(ROTATED)])
_ARENA_BYTES = 256 << 20


class TiledLinear(nn.Module):
    def __init__(
        self, multiply: Kernel, shape: torch.Size, group: int, bias: torch.Tensor | None, *weights: object
    ) -> None:
        super().__init__()
        self._multiply, self._weights, self._outputs = multiply, weights, shape[0]
        self._bias = None if bias is None else bias.float().numpy()
        self._missing_inputs = -shape[1] % group

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.dtype != torch.float32:
            return self.forward(inputs.float()).to(inputs.dtype)
        array = np.ascontiguousarray(inputs.numpy())
        rows = array.reshape(-1, array.shape[-1])
        if self._missing_inputs:
            rows = np.pad(rows, ((0, 0), (0, self._missing_inputs)))
        out = self._multiply(rows, *self._weights)
        if self._outputs % TILE:
            out = out[:, : self._outputs].copy()
        if self._bias is not None:
            out += self._bias
        return torch.from_numpy(out.reshape(*array.shape[:-1], self._outputs))


def float16_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Module:
    """Stores weights as float16, or as bfloat16 if they already are. The arithmetic is float32."""
    weight = weight if weight.dtype == torch.bfloat16 else weight.half()
    tiles = _ARENA.join([_by_tile(weight, 1)]).view(STORED_AS[weight.dtype])
    return TiledLinear(multiply_float16, weight.shape, 1, bias, tiles.numpy())


def quantised_linear(weight: Matrix, bits: int, bias: torch.Tensor | None) -> nn.Module:
    """A checkpoint's 4-bit codes are kept as they are. Anything else is rotated, and rounded to `bits`."""
    if isinstance(weight, Quantised) and weight.bits == 4:
        if group := next(filter(weight.splits_into, GROUPS), None):
            return _coded_linear(weight.regrouped(group), bias, weight.shape, is_rotated=False)
        bits = 8
    return _coded_linear(quantise(weight, bits, _rotated), bias, weight.shape, is_rotated=True)


def _rotated(weights: torch.Tensor) -> torch.Tensor:
    return (in_groups(weights, ROTATED) @ _HADAMARD).flatten(1)


def _coded_linear(
    weight: Quantised, bias: torch.Tensor | None, shape: torch.Size, is_rotated: bool
) -> nn.Module:
    codes, factors = in_groups(weight.codes, weight.group).flatten(1).contiguous(), [weight.scales]
    lowest = weight.levels.min()  # the instructions take 4-bit levels that are not negative
    if weight.bits == 4:
        factors.append(weight.scales * lowest + (0 if weight.offsets is None else weight.offsets))
        quads = codes.view(torch.int32)
        codes = (quads[:, 0::2] | quads[:, 1::2] << 4).view(torch.uint8)
    tiles, levels = _blocks(factors, _by_tile(codes, 4)), (weight.levels - lowest).to(torch.uint8).numpy()
    return TiledLinear(
        multiply_codes, shape, weight.group, bias, tiles, weight.bits, levels, weight.group, is_rotated
    )


def _by_tile(matrix: torch.Tensor, run: int) -> torch.Tensor:
    """The matrix as bytes, laid out as [tile, run of columns, output in the tile and its run]."""
    if missing := -len(matrix) % TILE:
        matrix = pad(matrix, (0, 0, 0, missing))
    runs = matrix.contiguous().view({2: torch.int16, 4: torch.int32}[run * matrix.itemsize])
    return torch.unflatten(runs, 0, (-1, TILE)).mT.contiguous().view(torch.uint8)


def _blocks(factors: list[torch.Tensor], codes: torch.Tensor) -> np.ndarray:
    """Puts each group's factors before its codes."""
    by_group = codes.view(len(codes), factors[0].shape[1], -1)
    return _ARENA.join([*(_by_tile(each.half(), 1) for each in factors), by_group]).numpy()


class _Arena:
    """Allocates weights end to end in large blocks, since huge pages are read faster."""

    def __init__(self) -> None:
        self._free = huge_pages(0)

    def join(self, parts: list[torch.Tensor]) -> torch.Tensor:
        """Concatenates bytes by their last dimension. Returns a row for each tile."""
        size = sum(part.numel() for part in parts)
        if len(self._free) < size:
            self._free = huge_pages(max(size, _ARENA_BYTES))
        place, self._free = self._free[:size], self._free[size:]
        return torch.cat(parts, dim=2, out=place.view(*parts[0].shape[:2], -1)).flatten(1)


_ARENA = _Arena()
