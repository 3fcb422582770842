"""Uniform numbers with a key for each row, in one launch. torch would need a generator and a launch a row."""

import torch
import triton
import triton.language as tl

_BLOCK = 1024


def keyed_uniform(keys: torch.Tensor, size: int) -> torch.Tensor:
    """[key, size], in [0, 1)."""
    uniform = keys.new_empty(len(keys), size, dtype=torch.float32)
    _fill_uniform[len(keys), triton.cdiv(size, _BLOCK)](keys, uniform, SIZE=size, BLOCK=_BLOCK)
    return uniform


@triton.jit
def _fill_uniform(keys: tl.tensor, uniform: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(uniform + row * SIZE + columns, tl.rand(tl.load(keys + row), columns), columns < SIZE)
