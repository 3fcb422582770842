"""Top-k and top-p without a sort: each row's threshold is found by bisection, in one launch.

A score is 0 or less. Its gap, the bits of its magnitude read as an integer, grows as the score falls. Each
pass over a row halves the range of gaps, and then narrows it to gaps that occur in the row. So a search takes
31 passes at most, and far fewer where few tokens are likely.
"""

import torch
import triton
import triton.language as tl

_BLOCK = 4096
_INFINITE_GAP = tl.constexpr(0x7F800000)
"""The gap of a masked token. A NaN's gap is greater."""


def top_k_top_p_threshold(scores: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
    """Each row of `limits` is [top_k, top_p]."""
    rows, size = scores.shape
    floors = scores.new_empty(rows)
    block = min(_BLOCK, triton.next_power_of_2(size))
    _find_floors[(rows,)](scores, limits, floors, SIZE=size, BLOCK=block, num_warps=8)
    return floors


@triton.jit
def _find_floors(
    scores: tl.tensor, limits: tl.tensor, floors: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64)
    row, top_k, top_p = scores + index * SIZE, tl.load(limits + 2 * index), tl.load(limits + 2 * index + 1)
    widest = tl.full([], _INFINITE_GAP - 1, tl.int32)
    if top_k < SIZE:
        widest = _narrowest_holding(row, widest, top_k, False, SIZE, BLOCK)
    if top_p < 1:
        mass, widest, _ = _split_at(row, widest, True, SIZE, BLOCK)
        widest = _narrowest_holding(row, widest, top_p * mass, True, SIZE, BLOCK)
    tl.store(floors + index, -widest.to(tl.float32, bitcast=True))


@triton.jit
def _narrowest_holding(
    row: tl.tensor,
    widest: tl.tensor,
    wanted: tl.tensor,
    BY_MASS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The smallest gap, up to `widest`, within which the tokens' count or mass reaches `wanted`."""
    narrowest = tl.full([], 0, tl.int32)
    while narrowest < widest:
        held, within, beyond = _split_at(row, narrowest + (widest - narrowest) // 2, BY_MASS, SIZE, BLOCK)
        narrowest = tl.where(held >= wanted, narrowest, beyond)
        widest = tl.where(held >= wanted, within, widest)
    return widest


@triton.jit
def _split_at(
    row: tl.tensor, pivot: tl.tensor, BY_MASS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The number or mass of the tokens within `pivot`, their widest gap, and the narrowest beyond."""
    held = tl.full([BLOCK], 0, tl.float32)
    within = tl.full([BLOCK], 0, tl.int32)
    beyond = tl.full([BLOCK], _INFINITE_GAP, tl.int32)
    for start in range(0, SIZE, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        scores = tl.load(row + columns, columns < SIZE, float("-inf"))
        gaps = scores.to(tl.int32, bitcast=True) & 0x7FFFFFFF
        is_within = gaps <= pivot
        held += tl.where(is_within, tl.exp(scores) if BY_MASS else 1.0, 0.0)
        within = tl.maximum(within, tl.where(is_within, gaps, 0))
        beyond = tl.minimum(beyond, tl.where(is_within, _INFINITE_GAP, gaps))
    return tl.sum(held, 0), tl.max(within, 0), tl.min(beyond, 0)
