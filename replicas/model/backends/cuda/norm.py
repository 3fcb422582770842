"""The residual connection and the RMS norm that follows it, in one kernel."""

import torch
import triton
import triton.language as tl


def add_and_norm(
    residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor, epsilon: float
) -> torch.Tensor:
    """Adds `update` to `residual` in place, and returns the norm of the sum."""
    rows, size = residual.shape
    normed = torch.empty_like(residual)
    _add_and_norm[(rows,)](
        residual, update, weight, normed, epsilon, SIZE=size, WIDTH=triton.next_power_of_2(size), num_warps=8
    )
    return normed


@triton.jit
def _add_and_norm(
    residual: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    epsilon: tl.tensor,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    columns = tl.arange(0, WIDTH)
    inside = columns < SIZE
    at = tl.program_id(0).to(tl.int64) * SIZE + columns
    total = tl.load(residual + at, inside, 0.0).to(tl.float32) + tl.load(update + at, inside, 0.0).to(
        tl.float32
    )
    scale = tl.rsqrt(tl.sum(total * total, 0) / SIZE + epsilon)
    tl.store(normed + at, total * scale * tl.load(weight + columns, inside, 0.0).to(tl.float32), inside)
    tl.store(residual + at, total, inside)
