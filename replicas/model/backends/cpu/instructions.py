"""The vector operations that differ by processor: tuned for AVX-512 and AVX2, and portable for the rest."""

import math

import numba
import torch
from numba.core.codegen import get_host_cpu_features

from replicas.model.backends.cpu.vectors import F16, F32, I8, I16, I32, Pointer, Value, join

_TARGET = numba.config.CPU_FEATURES or get_host_cpu_features()  # type: ignore[attr-defined]
_FEATURES = {each[1:] for each in _TARGET.split(",") if each[:1] == "+"}

LANES = 16 if "avx512bw" in _FEATURES else 8 if "avx2" in _FEATURES else 4
"""How many 32-bit lanes one register has."""
_X86 = {
    16: {
        "pairs": "avx512.pmaddw.d.512",
        "byte pairs": "avx512.pmaddubs.w.512",
        "look up": "avx512.pshuf.b.512",
    },
    8: {"pairs": "avx2.pmadd.wd", "byte pairs": "avx2.pmadd.ub.sw", "look up": "avx2.pshuf.b"},
}.get(LANES)
_HAS_VNNI = ("avx512vnni" if LANES == 16 else "avxvnni") in _FEATURES
SIGNED_EXCESS = 128 if _HAS_VNNI else 0
_HAS_FLOAT16 = bool({"f16c", "neon", "fp-armv8"} & _FEATURES)

STORED_AS = {torch.float32: torch.float32, torch.bfloat16: torch.uint16, torch.float16: torch.int16}
"""Numba has no 16-bit floats, so kernels get their bits, and tell the formats by the integer type."""
_LARGEST_FLOAT16 = 65504.0
_FLOAT16_BIAS = 2.0**112  # its exponent has three bits less than a float32's


def load_floats(place: Pointer, lanes: int) -> Value:
    """Loads any format of `STORED_AS` as float32."""
    stored = place.load(lanes)
    if place.element == F32:
        return stored
    if place.is_unsigned:  # a bfloat16 is the upper half of a float32
        return (stored.to(I32) << 16).view(F32)
    if _HAS_FLOAT16:
        return stored.view(F16).to(F32)
    return (stored.to(I32) << 13 & 0x8FFFE000).view(F32) * _FLOAT16_BIAS


def narrowed(floats: Value, place: Pointer) -> Value:
    """Converts to the format of `place`. float16 saturates. bfloat16 truncates, so it should be exact."""
    if place.element == F32:
        return floats
    if place.is_unsigned:
        return (floats.view(I32) >> 16).to(I16)
    floats = floats.at_least(-_LARGEST_FLOAT16).at_most(_LARGEST_FLOAT16)
    if _HAS_FLOAT16:
        return floats.to(F16).view(I16)
    bits = (floats / _FLOAT16_BIAS).view(I32)
    return (bits >> 16 & 0x8000 | bits + 0x1000 >> 13 & 0x7FFF).to(I16)


def add_quads(sums: Value, first: Value, second: Value) -> Value:
    """Adds four 8-bit products to each 32-bit lane of `sums`. `first` must not be negative."""
    if _HAS_VNNI:
        return _by_register(f"avx512.vpdpbusd.{32 * LANES}", sums, sums, first.view(I32), second.view(I32))
    if _X86:
        pairs = _by_register(_X86["byte pairs"], sums.view(I16), first, second)
        return sums + _by_register(_X86["pairs"], sums, pairs, pairs.like(1))
    products = first.to(I32) * second.to(I32)
    for start in range(4):
        sums += products.take(range(start, products.lanes, 4))
    return sums


def add_signed_quads(sums: Value, first: Value, second: Value) -> Value:
    """As `add_quads`, for a signed `first` from -127 up, which is read as `first + SIGNED_EXCESS`."""
    if _HAS_VNNI:
        return add_quads(sums, first + -128, second)  # which wraps around
    if _X86:  # two products of full bytes would overflow 16 bits, so move the sign to `second`
        first, second = ((each.like(0) - each).where(first < 0, each) for each in (first, second))
    return add_quads(sums, first, second)


def look_up(table: Value, indices: Value) -> Value:
    """A byte shuffle: `table[indices]`, for a table of sixteen bytes."""
    if _X86:
        return _by_register(
            _X86["look up"], indices, table.take([*range(16)] * (indices.lanes // 16)), indices
        )
    # LLVM knows this pattern, and makes one instruction of it.
    builder, parts = table.builder, []
    for part in indices.split(indices.lanes // 16):
        found = part.raw
        for lane in map(I32, range(16)):
            entry = builder.extract_element(table.raw, builder.extract_element(part.raw, lane))
            found = builder.insert_element(found, entry, lane)
        parts.append(Value(builder, found))
    return join(parts)


def rounded(floats: Value) -> Value:
    """Rounds to the nearest int32. Magnitudes must be under 2**22."""
    shift = 1.5 * 2**23  # from here, a float32's last bit is worth one
    return (floats + shift).view(I32) - floats.like(shift).view(I32)


def exp(powers: Value) -> Value:
    """Returns exactly 0 for powers below -87, and saturates at e**87."""
    bounded = powers.at_least(-87).at_most(87)
    twos = rounded(bounded * (1 / math.log(2)))
    rest = bounded.plus_product(twos.to(F32), -math.log(2))
    series = rest.like(1 / math.factorial(6))
    for term in reversed(range(6)):
        series = rest.like(1 / math.factorial(term)).plus_product(series, rest)
    return rest.like(0).where(powers < -87, series * (twos + 127 << 23).view(F32))


def log(numbers: Value) -> Value:
    """The natural log of positive numbers. The relative error is small near 1 too."""
    twos = ((numbers * math.sqrt(2)).view(I32) >> 23) - 127
    rest = (numbers.view(I32) - (twos << 23)).view(F32)
    ratio = (rest - 1) / (rest + 1)
    series = ratio.like(2 / 7)
    for term in (5, 3, 1):
        series = ratio.like(2 / term).plus_product(series, ratio * ratio)
    return (series * ratio).plus_product(twos.to(F32), math.log(2))


def _by_register(name: str, result: Value, *operands: Value) -> Value:
    registers = result.view(I8).lanes // (4 * LANES)
    columns = zip(*(each.split(registers) for each in (result, *operands)), strict=True)
    return join([like.call(f"llvm.x86.{name}", *parts) for like, *parts in columns])
