"""Each row's few best scores and its logsumexp, in one reading of the row.

The first kernel finds the maximum of each block of a row. The `count` best scores all lie in the `count`
blocks with the highest maxima, so the second kernel sorts only those.
"""

import torch
import triton
import triton.language as tl

_BLOCK = 128
_BLOCKS_AT_ONCE = 16
_LEAST_KEY = tl.constexpr(-(1 << 63))


def top_scores(scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """By row: the best ids, their scores, and the logsumexp. NaN is best, and ties go to the lower id."""
    rows, size = scores.shape
    blocks, top = triton.cdiv(size, _BLOCK), triton.next_power_of_2(count)
    maxima, totals = scores.new_empty(rows, blocks, dtype=torch.int64), scores.new_empty(rows, blocks)
    sizes = {"SIZE": size, "BLOCK": _BLOCK, "BLOCKS": blocks}
    _summarise_blocks[rows, triton.cdiv(blocks, _BLOCKS_AT_ONCE)](
        scores, maxima, totals, AT_ONCE=_BLOCKS_AT_ONCE, **sizes
    )
    ids, best = scores.new_empty(rows, count, dtype=torch.int32), scores.new_empty(rows, count)
    log_totals = scores.new_empty(rows)
    width = max(triton.next_power_of_2(blocks), top)
    _pick_best[(rows,)](
        scores, maxima, totals, ids, best, log_totals, COUNT=count, TOP=top, WIDTH=width, num_warps=8, **sizes
    )
    return ids, best, log_totals


@triton.jit
def _keys(scores: tl.tensor, ids: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Integers that sort as the scores do, with the id in their low half. No two of a row are equal."""
    bits = scores.to(tl.int32, bitcast=True)
    ordered = tl.where(scores != scores, 0x7FFFFFFF, bits ^ (bits >> 31 & 0x7FFFFFFF))
    return tl.where(inside, ordered.to(tl.int64) << 32 | (0x7FFFFFFF - ids), _LEAST_KEY)


@triton.jit
def _score_of(keys: tl.tensor) -> tl.tensor:
    ordered = (keys >> 32).to(tl.int32)
    return (ordered ^ (ordered >> 31 & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def _id_of(keys: tl.tensor) -> tl.tensor:
    return 0x7FFFFFFF - keys.to(tl.int32)


@triton.jit
def _summarise_blocks(
    scores: tl.tensor,
    maxima: tl.tensor,
    totals: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Leaves the key of each block's best, and the block's mass in units of that best."""
    row, blocks = tl.program_id(0).to(tl.int64), tl.program_id(1) * AT_ONCE + tl.arange(0, AT_ONCE)
    ids = blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    values = tl.load(scores + row * SIZE + ids, ids < SIZE, float("-inf"))
    maximum = tl.max(_keys(values, ids, ids < SIZE), 1)
    mass = tl.where(values == float("-inf"), 0.0, tl.exp(values - _score_of(maximum)[:, None]))
    tl.store(maxima + row * BLOCKS + blocks, maximum, blocks < BLOCKS)
    tl.store(totals + row * BLOCKS + blocks, tl.sum(mass, 1), blocks < BLOCKS)


@triton.jit
def _highest(keys: tl.tensor, TOP: tl.constexpr) -> tl.tensor:
    """The `TOP` highest keys, in order."""
    places, highest = tl.arange(0, TOP), tl.full([TOP], _LEAST_KEY, tl.int64)
    for place in range(TOP):
        key = tl.max(keys)
        highest, keys = tl.where(places == place, key, highest), tl.where(keys == key, _LEAST_KEY, keys)
    return highest


@triton.jit
def _pick_best(
    scores: tl.tensor,
    maxima: tl.tensor,
    totals: tl.tensor,
    best_ids: tl.tensor,
    best: tl.tensor,
    log_totals: tl.tensor,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    COUNT: tl.constexpr,
    TOP: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, blocks = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    maximum = tl.load(maxima + row * BLOCKS + blocks, blocks < BLOCKS, _LEAST_KEY)
    total = tl.load(totals + row * BLOCKS + blocks, blocks < BLOCKS, 0.0)
    peak = _score_of(tl.max(maximum))
    mass = tl.sum(tl.where(total == 0, 0.0, total * tl.exp(_score_of(maximum) - peak)))
    tl.store(log_totals + row, peak + tl.log(mass))

    chosen = _highest(maximum, TOP)[:, None]
    ids = _id_of(chosen) // BLOCK * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (chosen != _LEAST_KEY) & (ids < SIZE)
    keys = _highest(_keys(tl.load(scores + row * SIZE + ids, inside), ids, inside), TOP)
    places = tl.arange(0, TOP)
    tl.store(best_ids + row * COUNT + places, _id_of(keys), places < COUNT)
    tl.store(best + row * COUNT + places, _score_of(keys), places < COUNT)
