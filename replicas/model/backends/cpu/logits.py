"""Sampling kernels over whole rows of logits. In numpy, each would take several passes."""

import math

import numba
import numpy as np

from replicas.model.backends.cpu.compiling import compiled, compiled_for_threads
from replicas.model.backends.cpu.instructions import LANES, exp, log
from replicas.model.backends.cpu.vectors import F32, I32, Code, Pointer, Value, Variable, staged

_BLOCK = 128
_NEGLIGIBLE = 12.0
"""Logits further than this below the maximum add almost nothing to the logsumexp, and are skipped."""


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
def _peaks_of(row: np.ndarray) -> np.ndarray:
    peaks = np.empty(-(-len(row) // _BLOCK), np.float32)
    _peaks(row, len(row), peaks)
    return peaks


@compiled
def _find_best(
    row: np.ndarray, peaks: np.ndarray, floor: float, token_ids: np.ndarray, scores: np.ndarray
) -> None:
    """The top scores above `floor`, which also pads the result. Ties go to the lower token id."""
    last = len(scores) - 1
    token_ids[:], scores[:] = 0, floor
    # With k results wanted, k blocks reach this score, so a block whose maximum is lower can be skipped.
    least_peak = np.partition(peaks, len(peaks) - last - 1)[-last - 1] if last < len(peaks) else floor
    for number in range(len(peaks)):
        if peaks[number] < least_peak or peaks[number] <= scores[last]:
            continue
        for token_id in range(number * _BLOCK, min((number + 1) * _BLOCK, len(row))):
            if row[token_id] > scores[last]:
                place = last
                while place and row[token_id] > scores[place - 1]:
                    token_ids[place], scores[place] = token_ids[place - 1], scores[place - 1]
                    place -= 1
                token_ids[place], scores[place] = token_id, row[token_id]


@compiled
def _find_top_logits(row: np.ndarray, token_ids: np.ndarray, logits: np.ndarray) -> float:
    peaks, total = _peaks_of(row), np.zeros(1, np.float32)
    peak = peaks.max()
    floor = np.float32(peak - _NEGLIGIBLE)
    for number in range(len(peaks)):
        if peaks[number] > floor:
            block = row[number * _BLOCK : (number + 1) * _BLOCK]
            _add_mass(block, len(block), peak, total)
    _find_best(row, peaks, floor, token_ids, logits)
    for place in range(1, len(logits)):
        if logits[place] == floor:
            token_ids[place], logits[place] = token_ids[0], logits[0]
    return float(peak + np.log(total[0]))


@compiled
def _has_nan(row: np.ndarray) -> bool:
    found = False
    for index in range(len(row)):
        found |= row[index] != row[index]
    return found


@compiled_for_threads
def best(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    token_ids, scores = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
    for row in numba.prange(len(rows)):
        _find_best(rows[row], _peaks_of(rows[row]), np.float32(-np.inf), token_ids[row], scores[row])
        if _has_nan(rows[row]):
            scores[row, 0] = np.nan
    return token_ids, scores


@compiled_for_threads
def top_logits(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's top token ids, their logits and its logsumexp. The best replaces negligible ones."""
    token_ids, logits = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
    totals = np.empty(len(rows), np.float32)
    for row in numba.prange(len(rows)):
        totals[row] = _find_top_logits(rows[row], token_ids[row], logits[row])
    return token_ids, logits, totals


@staged
def _mask_row(code: Code, row: Pointer, size: Value, words: Pointer) -> None:
    for place, lanes in code.strips(size, 32):
        word = (words + place // 32).load() >> (place & 31).to(I32)
        is_barred = (code.vector(I32, [1 << lane for lane in range(lanes)]) & word).equals(0)
        (row + place).store(code.full(F32, lanes, -math.inf).where(is_barred, (row + place).load(lanes)))


@compiled
def apply_masks(rows: np.ndarray, bitmask: np.ndarray) -> None:
    for row in range(len(rows)):
        _mask_row(rows[row], rows.shape[1], bitmask[row])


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
