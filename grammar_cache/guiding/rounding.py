"""From a number as a model wrote it to the nearest one that a schema allows."""

import math
import re
import sys
from decimal import Context, Decimal
from fractions import Fraction

from grammar_cache.grammar.nodes import Numeral
from grammar_cache.schema.numbers import MAX_DECIMALS

_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_GROUPED_BY_COMMAS = re.compile(r"-?[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}(?:\.[0-9]+)?")
_WITH_DECIMAL_COMMA = re.compile(r"-?(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?")
_EXACT = Context(prec=2000)


def value_of(written: str) -> Decimal | None:
    """Reads `1250.5`, `1,250.50` and `1.250,50` alike. None for a non-number such as `1.2.3`."""
    if _PLAIN.fullmatch(written):
        return Decimal(written)
    if _GROUPED_BY_COMMAS.fullmatch(written):
        return Decimal(written.replace(",", ""))
    if _WITH_DECIMAL_COMMA.fullmatch(written):
        return Decimal(written.replace(".", "").replace(",", "."))
    return None


def has_surplus_decimals(number: Decimal) -> bool:
    """Whether `number` has more decimals than a grammar allows, and more digits than a double holds."""
    _, digits, exponent = number.as_tuple()
    return -int(exponent) > MAX_DECIMALS and len(digits) > sys.float_info.dig + 2 and math.isfinite(number)


def nearest_allowed(numeral: Numeral, meant: Decimal) -> Fraction:
    """Rounds to the step and clamps to the bounds.

    A tie goes away from zero, as with money. With no step, the result lies one last digit inside an exclusive
    bound.
    """
    value, step = Fraction(meant), numeral.step
    if step:
        value = math.floor(abs(value) / step + Fraction(1, 2)) * step * (-1 if value < 0 else 1)
    unit = step or Fraction(10) ** min(int(meant.as_tuple().exponent), 0)
    for sign, bound in ((1, numeral.low), (-1, numeral.high)):
        if bound:
            least, is_exclusive = sign * bound[0], bound[1]
            if sign * value < least or (sign * value == least and is_exclusive):
                if is_exclusive:
                    least = (least // unit + 1) * unit
                value = sign * (math.ceil(least / step) * step if step else least)
    return value


def spellings_of(value: Fraction) -> tuple[str, str]:
    """The value without an exponent, and with one."""
    decimal = _EXACT.divide(value.numerator, value.denominator).normalize(_EXACT)
    return f"{decimal:f}", f"{decimal:e}"
