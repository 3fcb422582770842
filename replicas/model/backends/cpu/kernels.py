"""Norms, RoPE and paged attention, compiled by Numba for the machine at hand."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.extending import overload

# Lets sums be reordered, and so vectorised, but keeps the meaning of NaN and infinity.
_FAST = {"reassoc", "contract", "arcp"}

STORED_AS = {torch.float32: torch.float32, torch.bfloat16: torch.uint16, torch.float16: torch.int16}
"""Numba has no 16-bit floats, so a kernel is given their bits, and tells the kinds by the integer type."""


def _compiled(function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    kernel: Any = numba.njit(function, fastmath=_FAST, parallel=parallel, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        kernel.enable_caching()
    return cast(Callable[..., Any], kernel)


def _as_float32(stored: Any) -> np.float32:
    raise NotImplementedError("Only kernels can call this.")


@overload(_as_float32)
def _as_float32_by_type(stored):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    if stored == numba.uint16:  # a bfloat16 is the upper half of a float32
        return lambda stored: np.uint32(stored << 16).view(np.float32)
    if stored == numba.int16:  # a float16 has three bits less of exponent, and so a bias that is 112 less
        return lambda stored: np.uint32(stored << 13 & 0x8FFFE000).view(np.float32) * np.float32(2.0**112)
    return lambda stored: stored


@_compiled
def _normalise(values: np.ndarray, weight: np.ndarray, epsilon: float, out: np.ndarray) -> None:
    squares = np.float32(0)
    for i in range(len(values)):
        squares += values[i] * values[i]
    scale = np.float32(1 / math.sqrt(squares / len(values) + epsilon))
    for i in range(len(values)):
        out[i] = values[i] * scale * weight[i]


@_compiled
def add_and_norm(residual: np.ndarray, update: np.ndarray, weight: np.ndarray, epsilon: float) -> None:
    """Leaves the sum in `residual` and its norm in `update`."""
    for row in range(len(residual)):
        for i in range(len(weight)):
            residual[row, i] += update[row, i]
        _normalise(residual[row], weight, epsilon, update[row])


@_compiled
def norm_heads(qkv: np.ndarray, first: int, last: int, weight: np.ndarray, epsilon: float) -> None:
    for row in range(len(qkv)):
        for head in range(first, last):
            _normalise(qkv[row, head], weight, epsilon, qkv[row, head])


@_compiled
def rope_and_store(
    qkv: np.ndarray, positions: np.ndarray, slots: np.ndarray, angles: np.ndarray, kv_cache: np.ndarray
) -> np.ndarray:
    """`qkv` is [token, query then key then value heads, head size]. Returns the queries."""
    heads, half = qkv.shape[1] - kv_cache.shape[1], angles.shape[2]
    queries = np.empty((len(qkv), heads, 2 * half), np.float32)
    for row in range(len(qkv)):
        cos, sin = angles[positions[row], 0], angles[positions[row], 1]
        for head in range(heads + kv_cache.shape[1] // 2):
            front, back = qkv[row, head, :half], qkv[row, head, half:]
            for i in range(half):
                front[i], back[i] = front[i] * cos[i] - back[i] * sin[i], back[i] * cos[i] + front[i] * sin[i]
        for head in range(kv_cache.shape[1]):
            for i in range(2 * half):
                kv_cache[slots[row], head, i] = qkv[row, heads + head, i]
        for head in range(heads):
            for i in range(2 * half):
                queries[row, head, i] = qkv[row, head, i]
    return queries


@_compiled
def _soft_cap(scores: np.ndarray, cap: np.float32) -> None:
    for i in range(len(scores)):
        scores[i] = cap * math.tanh(scores[i] / cap)


@_compiled
def _softmax(scores: np.ndarray, sink: np.float32) -> None:
    best = sink
    for i in range(len(scores)):
        best = max(best, scores[i])
    total = np.float32(math.exp(sink - best))
    for i in range(len(scores)):
        # exp(x) as a polynomial at x / 32, squared five times. Unlike a call to libm, this is vectorised.
        x = max(scores[i] - best, np.float32(-32)) * np.float32(1 / 32)
        power = np.float32(1)
        for term in range(9, 0, -1):
            power = np.float32(1) + power * x * np.float32(1 / term)
        for _ in range(5):
            power *= power
        scores[i] = power
        total += power
    for i in range(len(scores)):
        scores[i] /= total


@cache
def attention_kernel(
    heads: int, kv_heads: int, first_value_head: int, size: int, dtype: torch.dtype
) -> Callable[..., Any]:
    """The shape is compiled in, so that the loops over a head are unrolled."""
    group = heads // kv_heads

    def attend(
        kv_cache: np.ndarray,
        scale: np.float32,
        softcap: np.float32,
        sinks: np.ndarray,
        all_queries: np.ndarray,
        rows: np.ndarray,
        context_ends: np.ndarray,
        context_lengths: np.ndarray,
        context_slots: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Token `rows[n]` sees the last `context_lengths[n]` of `context_slots[: context_ends[n]]`."""
        for task in numba.prange(kv_heads * len(rows)):
            kv_head, n = divmod(np.int64(task), len(rows))
            slots = context_slots[context_ends[n] - context_lengths[n] : context_ends[n]]
            queries = all_queries[rows[n], kv_head * group : (kv_head + 1) * group]
            weights = np.empty((group, len(slots)), np.float32)
            for place in range(len(slots)):
                slot = np.uint64(slots[place])
                for head in range(group):
                    dot = np.float32(0)
                    for i in range(size):
                        dot += queries[head, i] * _as_float32(kv_cache[slot, kv_head, i])
                    weights[head, place] = dot * scale
            for head in range(group):
                if softcap:
                    _soft_cap(weights[head], softcap)
                _softmax(weights[head], sinks[kv_head * group + head])
            mixed = np.zeros((group, size), np.float32)
            for place in range(len(slots)):
                slot = np.uint64(slots[place])
                for head in range(group):
                    weight = weights[head, place]
                    for i in range(size):
                        mixed[head, i] += weight * _as_float32(kv_cache[slot, first_value_head + kv_head, i])
            for head in range(group):
                for i in range(size):
                    out[rows[n], kv_head * group + head, i] = mixed[head, i]

    # Numba names its cache files after this. Replicas of two models that shared one could mix up its entries.
    attend.__qualname__ = f"attend_{heads}_{kv_heads}_{first_value_head}_{size}_{dtype}"
    return _compiled(attend, parallel=True)
