"""Multiplies float32 rows by weights of 16, 8 or 4 bits. A row's result never depends on its batch.

Weights lie in tiles of `TILE` outputs, each one run of bytes. Within a tile, each group of inputs has:

    16 bits   weights [input][output]
     8 bits   scales [output], codes [four inputs][output][4]
     4 bits   scales [output], offsets [output], codes [eight inputs][output][4], two to a byte

Scales and offsets are float16. For codes, each group of a row's inputs is rounded to 8 bits by a scale of its
own, so that its products are summed in integers. One large input would leave the rest of its group few
levels. So where the weights have been given a Hadamard rotation, the inputs get the same, which spreads it
and keeps the product.
"""

from collections.abc import Iterator

import numba
import numpy as np

from replicas.model.backends.cpu.compiling import compiled_for_threads
from replicas.model.backends.cpu.instructions import (
    LANES,
    SIGNED_EXCESS,
    add_quads,
    add_signed_quads,
    load_floats,
    look_up,
    rounded,
)
from replicas.model.backends.cpu.vectors import F32, I8, I16, I32, Code, Pointer, Value, Variable, staged

TILE = 2 * LANES
GROUPS = (64, 32, 16)
ROTATED = 32
"""How many inputs one Hadamard rotation mixes."""
_MOST_ROWS = 4 if LANES == 8 else 6
"""The most rows in one pass over a tile, so that their sums stay in registers."""
_CACHE_LINE = 64
_SERIAL_INPUTS = 1 << 12
"""Below this many inputs, quantising on one thread is faster than starting the others."""


def _passes(
    code: Code, rows: Value, tile: Pointer, tile_size: Value
) -> Iterator[tuple[list[Value], "_Prefetcher"]]:
    """Splits the rows evenly into the fewest passes, and yields each pass's rows."""
    passes = (rows + (_MOST_ROWS - 1)) // _MOST_ROWS
    for index in code.range(0, passes):
        first, share = index * rows // passes, (passes + (_CACHE_LINE - 1)) // passes
        ahead = _Prefetcher((tile + tile_size + index * tile_size // passes).view(I8), share)
        for count in code.cases((index + 1) * rows // passes - first, range(1, _MOST_ROWS + 1)):
            yield [first + row for row in range(count)], ahead


class _Prefetcher:
    """Each pass prefetches its share of the next tile, so that the memory bus stays busy throughout."""

    def __init__(self, start: Pointer, bytes_for_each_line: Value) -> None:
        self._start, self._step, self._asked = start, bytes_for_each_line, Variable(bytes_for_each_line * 0)

    def keep_pace(self, bytes_read: int) -> None:
        for _ in range(-(-bytes_read // _CACHE_LINE)):
            (self._start + self._asked.value).prefetch()
            self._asked.value += self._step * min(bytes_read, _CACHE_LINE) // _CACHE_LINE


@staged
def _float16_tile(
    code: Code, tile: Pointer, size: Value, inputs: Pointer, count: Value, out: Pointer, out_stride: Value
) -> None:
    for rows, ahead in _passes(code, count, tile, size * TILE):
        totals = [Variable(code.full(F32, TILE)) for _ in rows]
        for column in code.range(0, size):
            ahead.keep_pace(2 * TILE)
            weights = load_floats(tile + column * TILE, TILE)
            for row, total in zip(rows, totals, strict=True):
                total.value = total.value.plus_product(weights, (inputs + row * size + column).load())
        for row, total in zip(rows, totals, strict=True):
            (out + row * out_stride).store(total.value)


@staged
def _coded_tile(
    code: Code,
    tile: Pointer,
    bits: Value,
    levels: Pointer,
    groups: Value,
    group_size: Value,
    inputs: Pointer,
    stride: Value,
    factors: Pointer,
    count: Value,
    out: Pointer,
    out_stride: Value,
) -> None:
    for width in code.cases(bits, (8, 4)):
        header = (2 if width == 8 else 4) * TILE
        group_bytes, table = group_size * (TILE * width // 8) + header, levels.load(16)
        for rows, ahead in _passes(code, count, tile, groups * group_bytes):
            totals = [Variable(code.full(F32, TILE)) for _ in rows]
            for group in code.range(0, groups):
                block = tile + group * group_bytes
                quads = [(inputs + row * stride + group * group_size).view(I32) for row in rows]
                own = [factors + (row * groups + group) * 3 for row in rows]
                if width == 8:
                    sums = _sum_bytes(code, block + header, group_size, quads, own, ahead)
                else:
                    sums = _sum_nibbles(code, block + header, group_size, quads, table, ahead)
                ahead.keep_pace(header)
                scales = load_floats(block.view(I16), TILE)
                for total, each, factor in zip(totals, sums, own, strict=True):
                    total.value = total.value.plus_product(each.value.to(F32), scales * factor.load())
                    if width == 4:
                        offsets = load_floats(block.view(I16) + TILE, TILE)
                        total.value = total.value.plus_product(offsets, (factor + 1).load())
            for row, total in zip(rows, totals, strict=True):
                (out + row * out_stride).store(total.value)


def _sum_bytes(
    code: Code, codes: Pointer, size: Value, rows: list[Pointer], factors: list[Pointer], ahead: _Prefetcher
) -> list[Variable]:
    sums = [Variable((each + 2).view(I32).load().repeated(TILE)) for each in factors]
    for start in code.range(0, size // 4, 2):
        for quad in (start, start + 1):
            ahead.keep_pace(4 * TILE)
            weights = (codes + quad * (4 * TILE)).load(4 * TILE)
            for row, each in zip(rows, sums, strict=True):
                each.value = add_signed_quads(
                    each.value, weights, (row + quad).load().repeated(TILE).view(I8)
                )
    return sums


def _sum_nibbles(
    code: Code, codes: Pointer, size: Value, rows: list[Pointer], table: Value, ahead: _Prefetcher
) -> list[Variable]:
    sums = [Variable(code.full(I32, TILE)) for _ in rows]
    for start in code.range(0, size // 4, 2):
        ahead.keep_pace(4 * TILE)
        pairs = (codes + start * (2 * TILE)).load(4 * TILE)
        for quad, nibbles in ((start, pairs), (start + 1, (pairs.view(I16) >> 4).view(I8))):
            weights = look_up(table, nibbles & 15)
            for row, each in zip(rows, sums, strict=True):
                each.value = add_quads(each.value, weights, (row + quad).load().repeated(TILE).view(I8))
    return sums


@staged
def _round(
    code: Code, row: Pointer, groups: Value, group_size: Value, rotates: Value, out: Pointer, factors: Pointer
) -> None:
    """Quantises a row to int8. A group's factors are its scale, its sum, and what cancels `SIGNED_EXCESS`."""
    for size in code.cases(group_size, GROUPS):
        for group in code.range(0, groups):
            values = (row + group * size).load(size)
            if size >= ROTATED:
                values = _rotated(code, values).where(rotates, values)
            # As integers, magnitudes keep their order, with NaN the greatest.
            scale = (values.view(I32) & 0x7FFFFFFF).fold(Value.at_least).view(F32) * (1 / 127) + 1e-37
            codes = rounded(values * (scale.like(1) / scale))
            (out + group * size).store(codes.to(I8))
            total, own = codes.fold(Value.__add__), factors + group * 3
            own.store(scale)
            (own + 1).store(scale * total.to(F32))
            (own + 2).store(total * -SIGNED_EXCESS)


def _rotated(code: Code, values: Value) -> Value:
    """The fast Walsh-Hadamard transform, scaled so that it cancels the weights' rotation."""
    lanes = range(values.lanes)
    for distance in (1 << bit for bit in range(ROTATED.bit_length() - 1)):
        signs = code.vector(F32, [-1 if lane & distance else 1 for lane in lanes])
        values = values.take([lane ^ distance for lane in lanes]).plus_product(values, signs)
    return values * (1 / ROTATED)


@compiled_for_threads
def multiply_float16(inputs: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    count, size = inputs.shape
    out = np.empty((count, len(tiles) * TILE), np.float32)
    for tile in numba.prange(len(tiles)):
        _float16_tile(tiles[tile], size, inputs, count, out[0, tile * TILE :], out.shape[1])
    return out


@compiled_for_threads
def multiply_codes(
    inputs: np.ndarray, tiles: np.ndarray, bits: int, levels: np.ndarray, group_size: int, rotates: bool
) -> np.ndarray:
    """At 4 bits, `levels` has the number from 0 to 127 that each code stands for."""
    count, groups = len(inputs), inputs.shape[1] // group_size
    stride = inputs.shape[1] + _CACHE_LINE  # rows a power of two apart would evict each other from the cache
    codes, factors = np.empty((count, stride), np.int8), np.empty((count, groups, 3), np.float32)
    if inputs.size < _SERIAL_INPUTS:
        for row in range(count):
            _round(inputs[row], groups, group_size, rotates, codes[row], factors[row])
    else:
        for row in numba.prange(count):
            _round(inputs[row], groups, group_size, rotates, codes[row], factors[row])
    out = np.empty((count, len(tiles) * TILE), np.float32)
    for tile in numba.prange(len(tiles)):
        corner, width = out[0, tile * TILE :], out.shape[1]
        _coded_tile(
            tiles[tile], bits, levels, groups, group_size, codes, stride, factors, count, corner, width
        )
    return out
