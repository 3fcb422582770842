"""The MLP's activation and its gating, in one kernel."""

import torch
import triton
import triton.language as tl

_BLOCK = 1024


def silu_and_mul(gate_up: torch.Tensor) -> torch.Tensor:
    """The SiLU of each row's first half, times its second half."""
    rows, size = len(gate_up), gate_up.shape[1] // 2
    gated = gate_up.new_empty(rows, size)
    _silu_and_mul[rows, triton.cdiv(size, _BLOCK)](gate_up, gated, SIZE=size, BLOCK=_BLOCK)
    return gated


@triton.jit
def _silu_and_mul(gate_up: tl.tensor, gated: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, first_half = columns < SIZE, gate_up + row * 2 * SIZE + columns
    gate = tl.load(first_half, inside, 0.0).to(tl.float32)
    up = tl.load(first_half + SIZE, inside, 0.0).to(tl.float32)
    tl.store(gated + row * SIZE + columns, gate * tl.sigmoid(gate) * up, inside)
