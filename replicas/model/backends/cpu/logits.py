"""What sampling does to whole rows of logits. In numpy, each would be several passes."""

import math

import numba
import numpy as np

from replicas.model.backends.cpu.compiling import compiled, compiled_for_threads
from replicas.model.backends.cpu.instructions import LANES, exp, log
from replicas.model.backends.cpu.vectors import F32, I32, Code, Pointer, Value, Variable, staged

_BLOCK = 128
_NEGLIGIBLE = 12.0
"""Tokens that are further than this below the likeliest add next to nothing to a row's total."""


@staged
def _peaks(code: Code, row: Pointer, size: Value, out: Pointer) -> None:
    for start in code.range(0, size, _BLOCK):
        peak = Variable(code.full(F32, LANES, -math.inf))
        for place, lanes in code.strips((size - start).at_most(_BLOCK), LANES):
            peak.value = peak.value.at_least((row + start + place).load(lanes))
        (out + start // _BLOCK).store(peak.value.fold(Value.at_least))


@staged
def _add_mass(code: Code, logits: Pointer, size: Value, peak: Value, total: Pointer) -> None:
    for place, lanes in code.strips(size, LANES):
        total.store(total.load() + exp((logits + place).load(lanes) - peak).fold(Value.__add__))


@compiled
def _find_favourites(row: np.ndarray, token_ids: np.ndarray, logits: np.ndarray) -> float:
    peaks, total = np.empty(-(-len(row) // _BLOCK), np.float32), np.zeros(1, np.float32)
    _peaks(row, len(row), peaks)
    peak = np.float32(-np.inf)
    for each in peaks:
        peak = max(peak, each)
    floor, found, last = peak - _NEGLIGIBLE, 0, len(logits) - 1
    logits[:] = floor
    for number in range(len(peaks)):
        if peaks[number] <= floor:
            continue
        block = row[number * _BLOCK : (number + 1) * _BLOCK]
        _add_mass(block, len(block), peak, total)
        for offset in range(len(block) if peaks[number] > logits[last] else 0):
            if block[offset] > logits[last]:
                place, found = last, found + 1
                while place and block[offset] > logits[place - 1]:
                    token_ids[place], logits[place] = token_ids[place - 1], logits[place - 1]
                    place -= 1
                token_ids[place], logits[place] = number * _BLOCK + offset, block[offset]
    token_ids[found:], logits[found:] = token_ids[0], logits[0]
    return float(peak + np.log(total[0]))


@compiled_for_threads
def favourites(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's likeliest tokens and logits, and its log total. The first stands in for negligible ones."""
    token_ids, logits = np.empty((len(rows), count), np.int64), np.empty((len(rows), count), np.float32)
    totals = np.empty(len(rows))
    for row in numba.prange(len(rows)):
        token_ids[row, 0] = 0
        totals[row] = _find_favourites(rows[row], token_ids[row], logits[row])
    return token_ids, logits, totals


@staged
def _mask_row(code: Code, row: Pointer, size: Value, words: Pointer) -> None:
    for place, lanes in code.strips(size, 32):
        word = (words + place // 32).load() >> (place & 31).to(I32)
        is_barred = (code.vector(I32, [1 << lane for lane in range(lanes)]) & word).equals(0)
        (row + place).store(code.full(F32, lanes, -math.inf).where(is_barred, (row + place).load(lanes)))


@compiled
def apply_masks(rows: np.ndarray, size: int, bitmask: np.ndarray) -> None:
    for row in range(len(rows)):
        _mask_row(rows[row], min(size, rows.shape[1]), bitmask[row])


def _scrambled(bits: Value) -> Value:
    """MurmurHash3's finaliser."""
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    return bits ^ bits >> 16


@staged
def _fill_gumbel(code: Code, key: Value, size: Value, out: Pointer) -> None:
    for place, lanes in code.strips(size, 2 * LANES):
        token_ids = code.vector(I32, range(lanes)) + place.to(I32)
        bits = _scrambled(_scrambled(token_ids + key.to(I32)) ^ (key >> 32).to(I32))
        uniform = ((bits >> 9).to(F32) + 0.5) * 2.0**-23
        (out + place).store(log(log(uniform) * -1) * -1)


@compiled
def gumbel_noise(keys: np.ndarray, size: int) -> np.ndarray:
    noise = np.empty((len(keys), size), np.float32)
    for row in range(len(keys)):
        _fill_gumbel(keys[row], size, noise[row])
    return noise
