"""The fused decoder's small operations: norms, RoPE and the gate."""

import math

import numba
import numpy as np

from replicas.model.backends.cpu.attention import store
from replicas.model.backends.cpu.compiling import compiled, compiled_for_threads
from replicas.model.backends.cpu.instructions import LANES, exp
from replicas.model.backends.cpu.vectors import Code, Pointer, Value, staged

_SERIAL_GATES = 1 << 14


@compiled
def _normalise(values: np.ndarray, weight: np.ndarray, epsilon: float, out: np.ndarray) -> None:
    squares = np.float32(0)
    for i in range(len(values)):
        squares += values[i] * values[i]
    scale = np.float32(1 / math.sqrt(squares / len(values) + epsilon))
    for i in range(len(values)):
        out[i] = values[i] * scale * weight[i]


@compiled
def add_and_norm(residual: np.ndarray, update: np.ndarray, weight: np.ndarray, epsilon: float) -> None:
    """Leaves the sum in `residual` and its norm in `update`."""
    for row in range(len(residual)):
        for i in range(len(weight)):
            residual[row, i] += update[row, i]
        _normalise(residual[row], weight, epsilon, update[row])


@compiled
def norm_heads(qkv: np.ndarray, first: int, last: int, weight: np.ndarray, epsilon: float) -> None:
    normed = np.empty_like(weight)
    for row in range(len(qkv)):
        for head in range(first, last):
            _normalise(qkv[row, head], weight, epsilon, normed)
            for i in range(len(weight)):
                qkv[row, head, i] = normed[i]


@staged
def _rotate(code: Code, head: Pointer, half: Value, angles: Pointer) -> None:
    for place, lanes in code.strips(half, LANES):
        front, back = (head + place).load(lanes), (head + half + place).load(lanes)
        cos, sin = (angles + place).load(lanes), (angles + half + place).load(lanes)
        (head + place).store(front * cos - back * sin)
        (head + half + place).store(back * cos + front * sin)


@compiled
def rope_and_store(
    qkv: np.ndarray, positions: np.ndarray, slots: np.ndarray, angles: np.ndarray, pages: np.ndarray
) -> np.ndarray:
    """`qkv` is [token, query then key then value heads, head size]. Returns the queries."""
    heads, kv_heads, size = qkv.shape[1] - pages.shape[1], pages.shape[1] // 2, qkv.shape[2]
    queries = np.empty((len(qkv), heads, size), np.float32)
    for row in range(len(qkv)):
        for head in range(heads + kv_heads):
            _rotate(qkv[row, head], size // 2, angles[positions[row]])
        for head in range(heads):
            for i in range(size):
                queries[row, head, i] = qkv[row, head, i]
    store(qkv, kv_heads, slots, pages)
    return queries


@staged
def _gate(code: Code, gate_up: Pointer, size: Value, out: Pointer) -> None:
    for place, lanes in code.strips(size, LANES):
        gate, up = (gate_up + place).load(lanes), (gate_up + size + place).load(lanes)
        (out + place).store(gate / (exp(gate * -1) + 1) * up)


@compiled_for_threads
def silu_and_mul(gate_up: np.ndarray) -> np.ndarray:
    out = np.empty((len(gate_up), gate_up.shape[1] // 2), np.float32)
    if out.size < _SERIAL_GATES:
        for row in range(len(out)):
            _gate(gate_up[row], out.shape[1], out[row])
    else:
        for row in numba.prange(len(out)):
            _gate(gate_up[row], out.shape[1], out[row])
    return out
