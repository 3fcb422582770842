"""Causal attention over the paged KV cache, for a ragged batch.

One kernel does the tasks of `metadata.py`. It stacks a tile's tokens and the query heads that share a key
head into one matrix, so that they read their keys once and use the tensor cores even when decoding. A second
kernel merges the parts of each context that was split, as in flash-decoding.
"""

import math

import torch
import triton
import triton.language as tl

from replicas.model.backends.cuda.metadata import Tables, Tiling, TokenMetadata, stacked_heads
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import PAGE_SIZE

_LOG2_E = tl.constexpr(math.log2(math.e))  # the kernels exponentiate in base 2
_LEAST_DOT = 16  # the shortest side of a product on the tensor cores
_MOST_KEYS = 64
_WIDEST_PIPELINED = 256  # wider heads leave no shared memory for loading ahead
_KEY_BLOCK_BYTES = 16 << 10  # so that the blocks of keys and values in flight fit in shared memory


def attend(
    queries: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    spec: AttentionSpec,
    tables: Tables,
    tiling: Tiling,
    sinks: torch.Tensor | None,
    attended: torch.Tensor,
) -> None:
    """`queries` and `attended` are [token, head, head size]. Rows of padding are left unwritten."""
    _, heads, size = queries.shape
    stacked, tasks = stacked_heads(spec), len(tables.tasks)
    split_tasks = max(1, min(tasks, tiling.spare_tasks))
    means = queries.new_empty(split_tasks * tiling.tokens, heads, size, dtype=torch.float32)
    log_weights = queries.new_empty(split_tasks * tiling.tokens, heads, dtype=torch.float32)
    width = _block(size)
    is_wide = width > _WIDEST_PIPELINED
    sizes = {"TASK_FIELDS": tables.tasks.shape[1], "HEADS": heads, "SIZE": size, "TILE": tiling.tokens}
    _attend_to_part[(tasks * (heads // stacked),)](
        queries,
        cache,
        tables.tasks,
        page_table,
        tables.places[:, TokenMetadata._fields.index("horizon")] if spec.has_bidirectional_images else None,
        sinks,
        attended,
        means,
        log_weights,
        PLACE_FIELDS=tables.places.shape[1],
        GROUP=heads // spec.kv_heads,
        STACKED=stacked,
        STORED_HEADS=cache.shape[1],
        FIRST_VALUE_HEAD=spec.first_value_head,
        SCALE=spec.scale,
        SOFTCAP=spec.softcap or 0,
        PAGE_SIZE=PAGE_SIZE,
        WINDOW=spec.window or 0,
        LANES=_block(tiling.tokens * stacked),
        KEYS=_block(min(_MOST_KEYS, _KEY_BLOCK_BYTES // (width * cache.element_size()))),
        WIDTH=width,
        num_warps=8 if is_wide else 4,
        num_stages=1 if is_wide else 3,
        **sizes,
    )
    parts = triton.next_power_of_2(tiling.most_parts)
    _merge_parts[split_tasks, heads](
        tables.tasks, means, log_weights, attended, PARTS=parts, WIDTH=width, **sizes
    )


def _block(length: int) -> int:
    return max(_LEAST_DOT, 1 << (length - 1).bit_length())


@triton.jit
def _attend_to_part(
    queries: tl.tensor,
    cache: tl.tensor,
    tasks: tl.tensor,
    pages: tl.tensor,
    horizons: tl.tensor,
    sinks: tl.tensor,
    attended: tl.tensor,
    means: tl.tensor,
    log_weights: tl.tensor,
    PLACE_FIELDS: tl.constexpr,
    TASK_FIELDS: tl.constexpr,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    STACKED: tl.constexpr,
    STORED_HEADS: tl.constexpr,
    FIRST_VALUE_HEAD: tl.constexpr,
    SIZE: tl.constexpr,
    SCALE: tl.constexpr,
    SOFTCAP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    WINDOW: tl.constexpr,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
    KEYS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Writes a tile's output or, for one part of a split context, the part's mean value and log weight."""
    # A task's heads are neighbours in the grid, as they are in the cache.
    index, first_head = tl.program_id(0) // (HEADS // STACKED), tl.program_id(0) * STACKED % HEADS
    task = tasks + index * TASK_FIELDS
    first_row, tokens, first_position = tl.load(task), tl.load(task + 1), tl.load(task + 2)
    first_page, part, parts = tl.load(task + 3), tl.load(task + 4), tl.load(task + 5)
    if tokens == 0:
        return

    lanes, columns = tl.arange(0, LANES), tl.arange(0, WIDTH)[None, :]
    token, head = lanes // STACKED, first_head + lanes % STACKED
    inside = (token < tokens)[:, None] & (columns < SIZE)
    query_at = ((first_row + token).to(tl.int64) * HEADS + head)[:, None] * SIZE + columns
    query = tl.load(queries + query_at, inside, 0.0)

    oldest, end = tl.maximum(first_position - WINDOW + 1, 0) if WINDOW else 0, first_position + tokens
    horizon = first_position + token
    if horizons is not None:
        horizon = tl.load(horizons + (first_row + token) * PLACE_FIELDS, token < tokens, 0)
        end = tl.max(horizon, 0) + 1
    share = tl.cdiv(end - oldest, parts * KEYS) * KEYS
    start = oldest + part * share
    stop = tl.minimum(start + share, end)
    newest = tl.minimum(horizon, stop - 1)[:, None]

    best = tl.full([LANES], -1e30, tl.float32)  # finite, since a query may see nothing of this part
    total = tl.full([LANES], 0, tl.float32)
    if sinks is not None:
        best = tl.where(part == 0, tl.load(sinks + head).to(tl.float32) * _LOG2_E, best)
        total = tl.where(part == 0, 1.0, total)
    mixed = tl.full([LANES, WIDTH], 0, tl.float32)
    for block in range(start, stop, KEYS):
        positions = block + tl.arange(0, KEYS)
        in_part = positions < stop
        page = tl.load(pages + first_page + positions // PAGE_SIZE, in_part, 0)
        slot = page * PAGE_SIZE + positions % PAGE_SIZE
        key_at = cache + (slot * STORED_HEADS + first_head // GROUP)[:, None] * SIZE + columns
        # An unwritten slot may hold NaN, which a weight of zero would not hide. It must not be read at all.
        written = in_part[:, None] & (columns < SIZE)
        keys = tl.load(key_at, written, 0.0)
        values = tl.load(key_at + FIRST_VALUE_HEAD * SIZE, written, 0.0) if FIRST_VALUE_HEAD else keys

        scores = tl.dot(query, tl.trans(keys), input_precision="ieee")
        if SOFTCAP > 0:  # Triton has no tanh but libdevice's, which its interpreter lacks
            scores = SOFTCAP / SCALE * (2 / (1 + tl.exp(-2 * SCALE / SOFTCAP * scores)) - 1)
        visible = positions[None, :] <= newest
        if WINDOW:
            visible &= positions[None, :] > (first_position + token - WINDOW)[:, None]
        scores = tl.where(visible, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1) * (SCALE * _LOG2_E))
        weights, fade = tl.exp2(scores * (SCALE * _LOG2_E) - new_best[:, None]), tl.exp2(best - new_best)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
        best = new_best

    total = tl.where(total == 0, 1.0, total)
    mixed *= (1 / total)[:, None]
    if parts == 1:
        tl.store(attended + query_at, mixed, inside)
    else:
        partial = (index * TILE + token) * HEADS + head
        tl.store(means + partial[:, None] * SIZE + columns, mixed, inside)
        tl.store(log_weights + partial, best + tl.log2(total), token < tokens)


@triton.jit
def _merge_parts(
    tasks: tl.tensor,
    means: tl.tensor,
    log_weights: tl.tensor,
    attended: tl.tensor,
    TASK_FIELDS: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The tasks of a split tile share out its tokens."""
    index, head = tl.program_id(0), tl.program_id(1)
    task = tasks + index * TASK_FIELDS
    first_row, tokens = tl.load(task), tl.load(task + 1)
    own_part, parts = tl.load(task + 4), tl.load(task + 5)
    if parts < 2:
        return
    part, columns = tl.arange(0, PARTS), tl.arange(0, WIDTH)
    inside = (part < parts)[:, None] & (columns < SIZE)[None, :]
    for token in range(own_part, tokens, parts):
        partial = ((index - own_part + part) * TILE + token) * HEADS + head
        log_weight = tl.load(log_weights + partial, part < parts, -1e30)
        mean = tl.load(means + partial[:, None] * SIZE + columns[None, :], inside, 0.0)
        weight = tl.exp2(log_weight - tl.max(log_weight, 0))
        merged = tl.sum(mean * weight[:, None], 0) / tl.sum(weight, 0)
        row = (first_row + token).to(tl.int64)
        tl.store(attended + (row * HEADS + head) * SIZE + columns, merged, columns < SIZE)
