"""The grammar of the JSON numbers within two bounds."""

import math
import sys
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from typing import TypeVar

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import NodeId, Numeral
from grammar_cache.regular.charset import CharSet
from grammar_cache.schema.shapes import Bound, Number

MAX_INTEGER_DIGITS = 80
"""Enough for tracking numbers, account numbers and any 256-bit integer."""
MAX_DECIMALS = 22
"""Enough for any double as Python or JavaScript prints it."""

T = TypeVar("T")
Real = TypeVar("Real", int, Fraction)

_LARGEST = sys.float_info.max
_LEAST_EXPONENT = -324
_LEAST_PRINTED_EXPONENT = 16
_NEARLY_TEN = 10 - Fraction(1, 10**MAX_DECIMALS)


def integer_range(shape: Number) -> tuple[int, int]:
    """The least and the greatest integer that may be written without a point or an exponent."""
    low = _least_integer(shape.low) if shape.low else None
    high = -_least_integer(_negated(shape.high)) if shape.high else None
    # A range that lies far from zero gets the digits that it needs, and so does a long step.
    nearest = max(low or 0, -(high or 0), math.ceil(common_step(shape)))
    cap = min(10 ** max(MAX_INTEGER_DIGITS, len(str(min(nearest, int(_LARGEST)))) + 1) - 1, int(_LARGEST))
    return -cap if low is None else max(low, -cap), cap if high is None else min(high, cap)


def double_range(shape: Number) -> tuple[float, float]:
    """The least and greatest double. A decimal between the two is in range, however it is read."""
    low = _least_double(shape.low) if shape.low else -_LARGEST
    high = -_least_double(_negated(shape.high)) if shape.high else _LARGEST
    return low, high


def common_step(shape: Number) -> Fraction:
    """The least number above 0 that every `multipleOf` allows."""
    steps = [Fraction(repr(step)) for step in (*shape.steps, *[1] * shape.integer)] or [Fraction(1)]
    return Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))


def is_place_value(step: int | float) -> bool:
    """Whether `step` is 1, 0.1, 0.01 and so on. The grammar enforces such a `multipleOf` without a check."""
    return Fraction(repr(step)) == Fraction(1, 10) ** _places_of(step)


def _places_of(step: int | float) -> int:
    """How many decimals a multiple can need."""
    return max(0, -int(Decimal(repr(step)).as_tuple().exponent)) if step % 1 else 0


def _bands(low: Fraction, high: Fraction, places: int | None) -> Iterator[tuple[Fraction, Fraction, int]]:
    """Splits a range into bands, each with the decimals that a mantissa may have in scientific notation.

    `places` is the most decimals that the value itself may have.
    """
    if places is None:
        yield low, high, MAX_DECIMALS
        return
    # Printers use no exponent from 1 to 1e16, so one band serves. Above that, all of a double's digits fit.
    last = MAX_DECIMALS - places
    exponents = [
        *range(-places, min(last, 0) + 1),
        *([min(last, _LEAST_PRINTED_EXPONENT)] if last > 0 else []),
    ]
    for exponent, following in zip_longest(exponents, exponents[1:]):
        least = max(low, Fraction(10) ** exponent)
        most = high if following is None else min(high, _NEARLY_TEN * Fraction(10) ** (following - 1))
        if least <= most:
            yield least, most, places + exponent


def _negated(bound: Bound) -> Bound:
    return Bound(-bound.value, bound.exclusive)


def _exact_values(number: int | float) -> tuple[Fraction, Fraction]:
    """Some validators compare with the double, and some with the decimal that was written."""
    return Fraction(number), Fraction(repr(number))


def _least_integer(bound: Bound) -> int:
    edge = max(_exact_values(bound.value))
    return math.floor(edge) + 1 if bound.exclusive else math.ceil(edge)


def _least_double(bound: Bound) -> float:
    least = float(bound.value)
    if isinstance(bound.value, int):
        while math.isfinite(least) and min(_exact_values(least)) < bound.value:
            least = math.nextafter(least, math.inf)
    return math.nextafter(least, math.inf) if bound.exclusive and least == bound.value else least


class Numerals:
    """Builds the grammar of a `Number` shape, digit by digit."""

    def __init__(self, builder: GrammarBuilder) -> None:
        self._b = builder
        # Ranges of digits recur within one number's grammar, and from one number to the next.
        self._digits = cache(self._build_digits)
        self._between = cache(self._build_between)
        self._digit = self._digits(0, 9)

    def of(self, shape: Number) -> NodeId:
        characters = CharSet.of("0123456789" if shape.integer else "0123456789.eE+-")
        step = common_step(shape) if shape.steps or shape.integer else None
        low, high = (
            each and (Fraction(repr(each.value)), each.exclusive) for each in (shape.low, shape.high)
        )
        return self._b.wrap(Numeral(self._forms(shape), characters, step, low, high))

    def _forms(self, shape: Number) -> NodeId:
        b = self._b
        forms = [b.seq(sign, self._naturals(*span)) for sign, span in self._by_sign(*integer_range(shape))]
        low, high = double_range(shape)
        if shape.integer or low > high:
            return b.alt(*forms)
        places = min(map(_places_of, shape.steps), default=None)
        for sign, (least, most) in self._by_sign(Fraction(repr(low)), Fraction(repr(high))):
            forms.append(b.seq(sign, self._plain(least, most, places)))
            forms += (b.seq(sign, self._scientific(*band)) for band in _bands(least, most, places))
        if not (shape.low or shape.high or shape.steps):
            decimals = b.optional(b.seq(b.text("."), b.repeat(self._digit, 1, MAX_DECIMALS)))
            forms.append(b.seq(b.alt(*forms[:2]), decimals, self._exponents(-99, 99)))
        return b.alt(*forms)

    def _plain(self, low: Fraction, high: Fraction, places: int | None) -> NodeId:
        """The numbers with a point and no exponent."""
        places = MAX_DECIMALS if places is None else min(places, MAX_DECIMALS)
        high = min(high, 10**MAX_INTEGER_DIGITS - Fraction(1, 10**places))
        return self._decimals(low, high, places)

    def _by_sign(self, low: Real, high: Real) -> Iterator[tuple[NodeId, tuple[Real, Real]]]:
        """Splits a range into the magnitudes that go with each sign."""
        zero = low - low
        if high >= 0:
            yield EMPTY, (max(low, zero), high)
        if low < 0:
            yield self._b.text("-"), (max(-high, zero), -low)

    def _build_digits(self, first: int, last: int) -> NodeId:
        return self._b.chars(CharSet.between(ord("0") + first, ord("0") + last))

    def _naturals(self, low: int, high: int) -> NodeId:
        if low > high:
            return NOTHING
        first, last = str(low), str(high)
        if len(first) == len(last):
            return self._between(first, last, 0)
        b = self._b
        options, shortest, longest = [], len(first), len(last)
        if first != "1".ljust(len(first), "0"):
            options.append(self._between(first, "9" * len(first), 0) if low else b.text("0"))
            shortest += bool(low)
        if last != "9" * len(last):
            options.append(self._between("1".ljust(len(last), "0"), last, 0))
            longest -= 1
        return b.alt(*options, b.seq(self._digits(1, 9), b.repeat(self._digit, shortest - 1, longest - 1)))

    def _build_between(self, low: str, high: str, optional: int) -> NodeId:
        """The digit strings from `low` to `high`. Up to `optional` trailing zeros may be left out."""
        b = self._b
        if not low.strip("0") and not high.strip("9"):
            return b.repeat(self._digit, max(len(low) - optional, 0), len(low))
        may_stop = len(low) <= optional and not low.strip("0")
        first, last = int(low[0]), int(high[0])
        zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
        if not (low + high).strip("0"):
            return b.repeat(b.text("0"), max(len(low) - optional, 0), len(low))
        spans = _split_range((first, low[1:]), (last, high[1:]), zeros, nines)
        options = [b.seq(self._digits(a, z), self._between(lo, hi, optional)) for a, z, lo, hi in spans]
        return b.alt(*options, EMPTY if may_stop else NOTHING)

    def _decimals(self, low: Fraction, high: Fraction, places: int) -> NodeId:
        """The numbers with a point, and only zeros past `places` digits after it."""
        b = self._b
        zeros = b.repeat(b.text("0"), 0 if places else 1, MAX_DECIMALS - places)
        if not places:
            return b.seq(self._naturals(math.ceil(low), math.floor(high)), b.text("."), zeros)
        scale = 10**places
        lowest, highest = divmod(math.ceil(low * scale), scale), divmod(math.floor(high * scale), scale)
        options = []
        for first, last, least, most in (
            _split_range(lowest, highest, 0, scale - 1) if lowest <= highest else ()
        ):
            whole, point = self._naturals(first, last), b.text(".")
            options.append(
                b.seq(whole, point, self._between(f"{least:0{places}}", f"{most:0{places}}", places - 1))
            )
        return b.seq(b.alt(*options), zeros)

    def _scientific(self, low: Fraction, high: Fraction, places: int) -> NodeId:
        """The numbers with one digit before the point, and an exponent."""
        if not high:
            return NOTHING
        lowest, highest = _exponent_of(low) if low else _LEAST_EXPONENT, _exponent_of(high)
        one = Fraction(1)
        least, most = max(low / Fraction(10) ** lowest, one), high / Fraction(10) ** highest
        spans = [(least, most, lowest, highest)]
        if lowest < highest:
            spans = [
                (least, _NEARLY_TEN, lowest, lowest if least > 1 else lowest - 1),
                (one, _NEARLY_TEN, lowest + (least > 1), highest - 1),
                (one, most, highest, highest),
            ]
        b, options = self._b, []
        for a, z, first, last in spans:
            if first <= last:
                mantissa = b.alt(self._naturals(math.ceil(a), math.floor(z)), self._decimals(a, z, places))
                options.append(b.seq(mantissa, self._exponents(first, last)))
        return b.alt(*options)

    def _exponents(self, low: int, high: int) -> NodeId:
        b = self._b
        signed = []
        for sign, span in self._by_sign(low, high):
            sign_or_plus = b.optional(b.text("+")) if sign == EMPTY else sign
            signed.append(b.seq(sign_or_plus, b.optional(b.text("0")), self._naturals(*span)))
        return b.seq(b.chars(CharSet.of("eE")), b.alt(*signed))


def _split_range(low: tuple[int, T], high: tuple[int, T], zeros: T, nines: T) -> list[tuple[int, int, T, T]]:
    """Splits a range of (head, tail) into parts where any head goes with any tail: 25-29, 30-69 and 70-73."""
    (first, least), (last, most) = low, high
    if first == last:
        return [(first, last, least, most)]
    start, stop = first + (least != zeros), last - (most != nines)
    parts = (first, start - 1, least, nines), (start, stop, zeros, nines), (stop + 1, last, zeros, most)
    return [part for part in parts if part[0] <= part[1]]


def _exponent_of(number: Fraction) -> int:
    exponent = len(str(number.numerator)) - len(str(number.denominator))
    return exponent - (number < Fraction(10) ** exponent)
