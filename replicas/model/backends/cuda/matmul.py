"""A matmul for any `Quantised` matrix. Weights are dequantised in registers, a tile at a time."""

import torch
import triton
import triton.language as tl

_ROWS, _OUTPUTS, _INPUTS = 32, 64, 64


def multiply_codes(
    rows: torch.Tensor,
    codes: torch.Tensor,
    levels: torch.Tensor,
    scales: torch.Tensor,
    offsets: torch.Tensor | None,
    group: int,
) -> torch.Tensor:
    """With sixteen levels, a byte packs two codes, the first in its low nibble."""
    out = rows.new_empty(len(rows), len(codes))
    _multiply[triton.cdiv(len(rows), _ROWS), triton.cdiv(len(codes), _OUTPUTS)](
        rows,
        codes,
        levels,
        scales,
        offsets,
        out,
        len(rows),
        OUTPUTS=len(codes),
        INPUTS=rows.shape[1],
        GROUP=group,
        PER_BYTE=2 if len(levels) == 16 else 1,
        TILE_ROWS=_ROWS,
        TILE_OUTPUTS=_OUTPUTS,
        TILE_INPUTS=_INPUTS,
    )
    return out


@triton.jit(do_not_specialize=["row_count"])
def _multiply(
    rows: tl.tensor,
    codes: tl.tensor,
    levels: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    GROUP: tl.constexpr,
    PER_BYTE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)).to(tl.int64)[:, None]
    output = (tl.program_id(1) * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)).to(tl.int64)[None, :]
    total = tl.zeros((TILE_ROWS, TILE_OUTPUTS), tl.float32)
    for start in range(0, INPUTS, TILE_INPUTS):
        columns = start + tl.arange(0, TILE_INPUTS)
        across, down = columns[None, :], columns[:, None]
        inputs = tl.load(rows + row * INPUTS + across, (row < row_count) & (across < INPUTS), other=0)
        inside = (down < INPUTS) & (output < OUTPUTS)
        row_bytes, groups = (INPUTS + PER_BYTE - 1) // PER_BYTE, (INPUTS + GROUP - 1) // GROUP
        code = tl.load(codes + output * row_bytes + down // PER_BYTE, inside, other=0).to(tl.int32)
        if PER_BYTE == 2:
            code = code >> (down % 2 * 4) & 15
        weights = tl.load(levels + code) * tl.load(scales + output * groups + down // GROUP, inside, other=0)
        if offsets is not None:
            weights += tl.load(offsets + output * groups + down // GROUP, inside, other=0)
        total = tl.dot(inputs, weights.to(inputs.dtype), total, input_precision="ieee")
    tl.store(out + row * OUTPUTS + output, total, (row < row_count) & (output < OUTPUTS))
