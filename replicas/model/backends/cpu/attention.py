"""Causal attention over the paged KV cache, for a ragged batch. A row's result never depends on its batch.

On a CPU a page holds each head's values as [token, size], and its keys as [size, token]. So one vector holds
one dimension of a page's sixteen keys, and both matmuls broadcast a scalar across a vector's lanes.
"""

import numba
import numpy as np
import torch

from replicas.model.backends.cpu.compiling import compiled, compiled_for_threads
from replicas.model.backends.cpu.instructions import LANES, STORED_AS, exp, load_floats, narrowed
from replicas.model.backends.cpu.vectors import F32, Code, Pointer, Value, Variable, join, staged
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import PAGE_SIZE, Batch, ranges

# A block of queries shares each key and value that is loaded. Its sums must fit in registers.
_BLOCK = 6
_PAGES_AT_ONCE = 4 if LANES == 16 else 1
_WIDTH = _PAGES_AT_ONCE * PAGE_SIZE


class CacheLayer:
    """One layer's KV cache as numpy arrays. Built once, since each conversion costs microseconds."""

    def __init__(self, spec: AttentionSpec, tensor: torch.Tensor, page_table: torch.Tensor) -> None:
        self.spec = spec
        self._page_table = page_table.numpy()
        pages = tensor[:-1].view(STORED_AS[tensor.dtype]).numpy()
        self.pages = pages.reshape(-1, spec.slot_shape[0], PAGE_SIZE * spec.head_size)
        self._no_sinks = np.full(spec.heads, -np.inf, np.float32)
        self._options = spec.kv_heads, spec.window or 0, spec.scale, spec.softcap or 0.0
        self._threads = numba.get_num_threads()

    def attend(
        self, queries: np.ndarray, batch: Batch, page_starts: np.ndarray, sinks: np.ndarray | None
    ) -> np.ndarray:
        table = value_table = self._page_table
        values = self.pages
        if self.spec.is_latent:  # all heads share the latents, so transposing them costs little
            counts = batch.positions[batch.query_starts[1:] - 1] // PAGE_SIZE + 1
            table, page_starts = table[ranges(page_starts, counts)], counts.cumsum() - counts
            keys = self.pages[table].reshape(len(table), self.spec.head_size, PAGE_SIZE)
            values, value_table = keys.mT.reshape(len(table), 1, -1), np.arange(len(table))
        horizons = batch.horizons if self.spec.has_bidirectional_images else batch.positions
        spans = batch.query_starts, page_starts, batch.positions, horizons
        sinks = self._no_sinks if sinks is None else sinks
        out: np.ndarray = _attend(
            queries, sinks, self.pages, table, values, value_table, *spans, *self._options, self._threads
        )
        return out


@staged
def _put_key(code: Code, floats: Pointer, size: Value, place: Pointer) -> None:
    for start, lanes in code.strips(size, 16):
        stored = narrowed((floats + start).load(lanes), place)
        for lane in range(lanes):
            (place + (start + lane) * PAGE_SIZE).store(stored.lane(lane))


@staged
def _put_value(code: Code, floats: Pointer, size: Value, place: Pointer) -> None:
    for start, lanes in code.strips(size, 16):
        (place + start).store(narrowed((floats + start).load(lanes), place))


@compiled
def store(heads: np.ndarray, kv_heads: int, slots: np.ndarray, pages: np.ndarray) -> None:
    """`heads` is [token, head, size], and ends with the key heads and then the value heads, if any."""
    skipped, size = heads.shape[1] - pages.shape[1], heads.shape[2]
    for row in range(len(heads)):
        page, place = divmod(slots[row], PAGE_SIZE)
        for head in range(kv_heads):
            _put_key(heads[row, skipped + head], size, pages[page, head, place:])
        for head in range(kv_heads, pages.shape[1]):
            _put_value(heads[row, skipped + head], size, pages[page, head, place * size :])


@staged
def _score(
    code: Code,
    queries: Pointer,
    count: Value,
    size: Value,
    keys: Pointer,
    page_stride: Value,
    table: Pointer,
    page_count: Value,
    scores: Pointer,
    stride: Value,
) -> None:
    def pages_from(first: Value) -> list[Pointer]:
        numbers = ((first + each).at_most(page_count - 1) for each in range(_PAGES_AT_ONCE))
        return [keys + (table + number).load() * page_stride for number in numbers]

    for rows in code.cases(count, range(1, _BLOCK + 1)):
        for first in code.range(0, page_count, _PAGES_AT_ONCE):
            pages, following = pages_from(first), pages_from(first + _PAGES_AT_ONCE)
            sums = [Variable(code.full(F32, _WIDTH)) for _ in range(rows)]
            for part in code.range(0, size):
                for page in following:
                    (page + part * PAGE_SIZE).prefetch()
                parts = join([load_floats(page + part * PAGE_SIZE, PAGE_SIZE) for page in pages])
                for row, each in enumerate(sums):
                    each.value = each.value.plus_product(parts, (queries + size * row + part).load())
            for row, each in enumerate(sums):
                (scores + stride * row + first * PAGE_SIZE).store(each.value)


@staged
def _soft_cap(code: Code, scores: Pointer, count: Value, cap: Value) -> None:
    for start in code.range(0, count, PAGE_SIZE):
        growth = exp((scores + start).load(PAGE_SIZE) * 2 / cap)
        (scores + start).store((growth - 1) / (growth + 1) * cap)


@staged
def _softmax(code: Code, scores: Pointer, count: Value, sink: Value, total: Pointer) -> None:
    """Leaves the division by `total` to the caller."""
    peaks = Variable(sink.repeated(PAGE_SIZE))
    for start in code.range(0, count, PAGE_SIZE):
        peaks.value = peaks.value.at_least((scores + start).load(PAGE_SIZE))
    peak, sums = peaks.value.fold(Value.at_least), Variable(code.full(F32, PAGE_SIZE))
    for start in code.range(0, count, PAGE_SIZE):
        weights = exp((scores + start).load(PAGE_SIZE) - peak)
        (scores + start).store(weights)
        sums.value += weights
    total.store(sums.value.fold(Value.__add__) + exp(sink - peak))


@staged
def _mix(
    code: Code,
    weights: Pointer,
    stride: Value,
    count: Value,
    size: Value,
    values: Pointer,
    page_stride: Value,
    table: Pointer,
    start: Value,
    stop: Value,
    out: Pointer,
) -> None:
    """Reads only the tokens from `start` to `stop`: the rest of a page may hold anything."""
    pages = (stop + (PAGE_SIZE - 1)) // PAGE_SIZE
    for rows in code.cases(count, range(1, _BLOCK + 1)):
        for column, width in code.strips(size, _WIDTH, 16):
            sums = [Variable(code.full(F32, width)) for _ in range(rows)]
            for number in code.range(0, pages):
                page, following = (
                    values + (table + each).load() * page_stride + column
                    for each in (number, (number + 1).at_most(pages - 1))
                )
                first = number * PAGE_SIZE
                for place in code.range((start - first).at_least(0), (stop - first).at_most(PAGE_SIZE)):
                    for line in range(0, width, 32):
                        (following + place * size + line).prefetch()
                    value = load_floats(page + place * size, width)
                    for row, each in enumerate(sums):
                        weight = (weights + stride * row + first + place).load()
                        each.value = each.value.plus_product(value, weight)
            for row, each in enumerate(sums):
                (out + size * row + column).store(each.value)


@staged
def _claim(code: Code, counter: Pointer) -> Value:
    return counter.increment()


@compiled_for_threads
def _attend(
    queries: np.ndarray,
    sinks: np.ndarray,
    keys: np.ndarray,
    table: np.ndarray,
    values: np.ndarray,
    value_table: np.ndarray,
    query_starts: np.ndarray,
    page_starts: np.ndarray,
    positions: np.ndarray,
    horizons: np.ndarray,
    kv_heads: int,
    window: int,
    scale: float,
    softcap: float,
    threads: int,
) -> np.ndarray:
    """A task is a block of one span's queries that share a KV head. Threads claim tasks in turn."""
    tokens, heads, size = queries.shape
    tasks, claimed = _tasks(query_starts, heads // kv_heads, kv_heads)
    out = np.empty((tokens, heads * size), np.float32)
    for _ in numba.prange(threads):
        _work_through(
            tasks, claimed, queries, sinks, keys, table, values, value_table, page_starts, positions,
            horizons, kv_heads, window, np.float32(scale), np.float32(softcap), out,
        )  # fmt: skip
    return out


@compiled
def _tasks(query_starts: np.ndarray, group: int, kv_heads: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of [span, KV head, first query, stop]. Queries are numbered by token, then by head."""
    spans = len(query_starts) - 1
    tasks, count = np.empty((kv_heads * (query_starts[spans] * group // _BLOCK + spans), 4), np.int64), 0
    for span in range(spans):
        stop = query_starts[span + 1] * group
        for kv_head in range(kv_heads):
            for first in range(query_starts[span] * group, stop, _BLOCK):
                task = tasks[count]
                task[0], task[1], task[2], task[3] = span, kv_head, first, min(first + _BLOCK, stop)
                count += 1
    return tasks[:count], np.zeros(1, np.int64)


@compiled
def _work_through(
    tasks: np.ndarray,
    claimed: np.ndarray,
    queries: np.ndarray,
    sinks: np.ndarray,
    keys: np.ndarray,
    table: np.ndarray,
    values: np.ndarray,
    value_table: np.ndarray,
    page_starts: np.ndarray,
    positions: np.ndarray,
    horizons: np.ndarray,
    kv_heads: int,
    window: int,
    scale: np.float32,
    softcap: np.float32,
    out: np.ndarray,
) -> None:
    group, size, longest = queries.shape[1] // kv_heads, queries.shape[2], 0
    for position in positions:
        longest = max(longest, position + 1)
    window, stride = window or longest, (longest // _WIDTH + 1) * _WIDTH + PAGE_SIZE
    block, scores = np.empty((_BLOCK, size), np.float32), np.empty((_BLOCK, stride), np.float32)
    totals = np.empty(_BLOCK, np.float32)
    while True:
        number = _claim(claimed)
        if number >= len(tasks):
            return
        span, kv_head, first, last = tasks[number, 0], tasks[number, 1], tasks[number, 2], tasks[number, 3]
        count = last - first
        # From here on, tokens are counted from the first page that the block can see.
        skipped, start = divmod(max(positions[first // group] + 1 - window, 0), PAGE_SIZE)
        stop = horizons[(last - 1) // group] + 1 - skipped * PAGE_SIZE
        first_page, pages = page_starts[span] + skipped, -(-stop // PAGE_SIZE)
        for row in range(count):
            token, head = divmod(first + row, group)
            query, scaled = queries[token, kv_head * group + head], block[row]
            for i in range(size):
                scaled[i] = query[i] * scale
        _score(block, count, size, keys[0, kv_head], keys[0].size, table[first_page:], pages, scores, stride)
        for row in range(count):
            token, head = divmod(first + row, group)
            own, seen = scores[row], positions[token] + 1 - skipped * PAGE_SIZE
            if softcap:
                _soft_cap(own, stop, softcap)
            own[: max(seen - window, 0)] = -np.inf
            own[horizons[token] + 1 - skipped * PAGE_SIZE : pages * PAGE_SIZE] = -np.inf
            _softmax(own, stop, sinks[kv_head * group + head], totals[row:])
        own_values = values[0, values.shape[1] - kv_heads + kv_head]
        _mix(
            scores,
            stride,
            count,
            size,
            own_values,
            values[0].size,
            value_table[first_page:],
            start,
            stop,
            block,
        )
        for row in range(count):
            token, head = divmod(first + row, group)
            mixed, result, share = block[row], out[token, (kv_head * group + head) * size :], 1 / totals[row]
            for i in range(size):
                result[i] = mixed[i] * np.float32(share)
