"""Guesses at numbers and strings. A `stray` of 0 gives the plainest, and more gives more variety."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from random import Random

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.sampling import NoTextError, text_of_dfa, text_of_pattern
from grammar_cache.schema.languages import Language
from grammar_cache.schema.numbers import common_step, double_range, integer_range
from grammar_cache.schema.shapes import Number


class NoExampleError(Exception):
    pass


def guess_number(shape: Number, random: Random, stray: int) -> int | float:
    is_dense = not (shape.integer or shape.steps)
    step = Fraction(1, random.choice((2, 10, 64))) if is_dense and stray % 3 == 2 else common_step(shape)
    first, nearest, last = _multipliers(shape, step)
    if first < last or (first == last and not (is_dense and stray)):
        reach = random.choice((stray, stray * stray))
        return _number(step * random.randint(max(first, nearest - reach), min(last, nearest + reach)))
    low, high = double_range(shape)
    if not is_dense or low > high:
        raise NoExampleError
    return min(low + (high - low) * random.randint(1, 63) / 64, high)


def numbers_in_turn(shape: Number) -> Iterator[int | float]:
    """Every multiple of the shape's step that is in range, from the plainest on."""
    step = common_step(shape)
    first, nearest, last = _multipliers(shape, step)
    multipliers = chain(range(nearest, last + 1), range(nearest - 1, first - 1, -1)) if first <= last else ()
    return (_number(step * multiplier) for multiplier in multipliers)


def guess_text(language: Language, alphabet: CharSet, random: Random, stray: int) -> str:
    try:
        # A pattern that has no automaton steers half of the guesses, and `dfa` the others.
        if not language.unbuilt_patterns or stray % 2:
            return text_of_dfa(language.dfa, language.min, language.max, alphabet, random, stray)
        pattern = read_pattern(random.choice(language.unbuilt_patterns))
        text = text_of_pattern(pattern, alphabet, random, stray, language.min).ljust(language.min)
    except NoTextError:
        raise NoExampleError from None
    if (language.max is not None and len(text) > language.max) or not language.dfa.accepts(text):
        raise NoExampleError
    return text


def _multipliers(shape: Number, step: Fraction) -> tuple[int, int, int]:
    """The least in range, the nearest to zero, and the greatest."""
    low, high = integer_range(shape) if shape.integer else double_range(shape)
    if not (abs(low) < math.inf and abs(high) < math.inf):
        return 1, 0, 0
    first, last = math.ceil(Fraction(repr(low)) / step), math.floor(Fraction(repr(high)) / step)
    if not shape.integer and step.denominator == 1:
        # Some integers in range lie beyond the outermost doubles, and some doubles need an exponent.
        least, most = integer_range(shape)
        first, last = math.ceil(least / step), math.floor(most / step)
    return first, min(max(first, 0), last), last


def _number(exact: Fraction) -> int | float:
    return int(exact) if exact.denominator == 1 else float(exact)
