"""Finds valid values, for the checked parts of a grammar to fall back on.

The search is seeded and starts plain: the first guess is the least value of a shape, and later guesses
stray further from it.
"""

import math
import random
from collections.abc import Callable, Hashable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.sampling import NoTextError, text_of_dfa, text_of_pattern
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import Term, Valid, meets
from grammar_cache.schema.keys import Layouts
from grammar_cache.schema.languages import Language, language_of
from grammar_cache.schema.numbers import double_range, integer_range
from grammar_cache.schema.shapes import Array, Constants, Number, Object, Open, Shape, String, joined
from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import compact, identity_of

MAX_GUESSES = 300
MAX_INNER_GUESSES = 12
MAX_VALUES_TRIED = 100_000
"""For one example, counting every part of every guess."""
MAX_DEPTH = 40

T = TypeVar("T")


class NoExampleError(Exception):
    pass


class Examples:
    def __init__(self, algebra: Algebra, layouts: Layouts, validator: Validator, alphabet: CharSet) -> None:
        self._algebra = algebra
        self._layouts = layouts
        self._validator = validator
        self._alphabet = alphabet
        self._random = random.Random(0)
        self._values_left = 0
        self._within: list[Term] = []

    def of_shape(self, shape: Open, check: Valid) -> Any:
        return self._first(lambda stray: self._guess(shape, stray), check.holds_for)

    def key(self, keys: Language, taken: frozenset[str]) -> str:
        return self._first(lambda stray: self._key(keys, stray), lambda key: key not in taken)

    def _first(self, guess: Callable[[int], T], fits: Callable[[T], bool]) -> T:
        self._values_left = MAX_VALUES_TRIED
        return self._until(guess, fits, 0, MAX_GUESSES)

    def _until(self, guess: Callable[[int], T], fits: Callable[[T], bool], stray: int, tries: int) -> T:
        for attempt in range(tries):
            with suppress(NoExampleError, NoTextError):
                if fits(value := guess(stray + attempt)):
                    return value
            if self._values_left <= 0:
                break
        raise NoExampleError

    def _sometimes(self, stray: int) -> int:
        """Leaves most parts of a guess plain, so that the example stays short."""
        return stray if self._random.random() < 0.5 else 0

    def _value(self, term: Term, stray: int) -> Any:
        self._values_left -= 1
        if self._values_left <= 0 or self._within.count(term) > 1 or len(self._within) > MAX_DEPTH:
            raise NoExampleError
        shapes = sorted(self._algebra.shapes(term), key=_plainness)
        if stray:
            self._random.shuffle(shapes)
        self._within.append(term)
        try:
            for shape in shapes:
                with suppress(NoExampleError):
                    return self._valid_guess(shape, term, stray)
        finally:
            self._within.pop()
        raise NoExampleError

    def _valid_guess(self, shape: Shape, term: Term, stray: int) -> Any:
        if isinstance(shape, Constants):
            values = list(shape.values.values())
            return self._random.choice(values) if stray else min(values, key=lambda each: len(compact(each)))
        check = Valid(self._validator, term, fractional_steps(shape))
        tries = MAX_INNER_GUESSES if shape.deferred or isinstance(shape, String) else 1
        return self._until(lambda further: self._guess(shape, further), check.holds_for, stray, tries)

    def _guess(self, shape: Open, stray: int) -> Any:
        match shape:
            case Number():
                return self._number(shape, stray)
            case String():
                return self._text(language_of(shape), stray)
            case Array():
                return self._array(shape, stray)
            case Object():
                return self._object(shape, stray)

    def _number(self, shape: Number, stray: int) -> int | float:
        steps = [Fraction(repr(step)) for step in shape.steps]
        if shape.integer or (not steps and stray % 3 < 2):
            steps.append(Fraction(1))
        low, high = integer_range(shape) if shape.integer else map(Fraction, map(repr, double_range(shape)))
        step = _common_multiple(steps) if steps else Fraction(1, 2)
        first, last = math.ceil(low / step), math.floor(high / step)
        if first <= last:
            nearest, reach = min(max(first, 0), last), stray * stray
            chosen = step * self._random.randint(max(first, nearest - reach // 4), min(last, nearest + reach))
            return int(chosen) if chosen.denominator == 1 else float(chosen)
        if shape.integer or shape.steps or low > high:
            raise NoExampleError
        return float(low + (high - low) * Fraction(self._random.randint(1, 7), 8))

    def _text(self, language: Language, stray: int) -> str:
        if not language.unbuilt_patterns:
            return text_of_dfa(language.dfa, language.min, language.max, self._alphabet, self._random, stray)
        text = text_of_pattern(
            read_pattern(language.unbuilt_patterns[0]), self._alphabet, self._random, stray
        )
        too_long = language.max is not None and len(text) > language.max
        if too_long or not language.dfa.accepts(text := text.ljust(language.min)):
            raise NoExampleError
        return text

    def _key(self, keys: Language, stray: int) -> str:
        key = self._text(keys, stray)
        if not meets(self._validator, tuple(each.part for each in keys.deferred), key):
            raise NoExampleError
        return key

    def _array(self, shape: Array, stray: int) -> list[Any]:
        wanted = sum(count for _, count in shape.contains)
        length = shape.min + (
            self._random.randint(0, 2 + wanted + len(shape.prefix)) if self._sometimes(stray) else 0
        )
        length = length if shape.max is None else min(length, shape.max)
        if length > self._values_left:
            raise NoExampleError
        terms = [shape.item(index) for index in range(length)]
        for term, count in shape.contains:
            for index in self._random.sample(range(length), count):
                terms[index] = joined(terms[index], term)
        if not shape.unique:
            return [self._value(term, self._sometimes(stray)) for term in terms]
        items: dict[Hashable, Any] = {}
        for term in terms:
            draw = partial(self._value, term)
            item = self._until(
                draw, lambda v: identity_of(v) not in items, len(items) // 8, MAX_GUESSES + length
            )
            items[identity_of(item)] = item
        return list(items.values())

    def _object(self, shape: Object, stray: int) -> dict[str, Any]:
        layout = self._layouts.of(shape)
        if layout is None:
            raise NoExampleError
        values = {m.key: self._value(m.term, self._sometimes(stray)) for m in layout.members if m.required}
        size = max(shape.min, len(values))
        if stray:
            size += self._random.choice((0, 1, 1, 2, len(layout.members)))
        size = size if shape.max is None else min(size, shape.max)
        optional = [member for member in layout.members if not member.required]
        if stray:
            self._random.shuffle(optional)
        for member in optional if not layout.others or stray % 4 < 3 else ():
            if len(values) < size:
                with suppress(NoExampleError):
                    values[member.key] = self._value(member.term, self._sometimes(stray))
        ordered = {member.key: values[member.key] for member in layout.members if member.key in values}
        while layout.others and len(ordered) < size:
            keys, term = self._random.choice(layout.others)
            is_free = partial(_is_free, layout.declared, ordered)
            key = self._until(partial(self._key, keys), is_free, len(ordered) // 8, MAX_GUESSES)
            ordered[key] = self._value(term, self._sometimes(stray))
        if len(ordered) < shape.min or len(ordered) > size:
            raise NoExampleError
        return ordered


def fractional_steps(shape: Open) -> tuple[float, ...]:
    return tuple(step for step in shape.steps if isinstance(step, float)) if isinstance(shape, Number) else ()


def _is_free(declared: frozenset[str], used: dict[str, Any], key: str) -> bool:
    return key not in declared and key not in used


def _plainness(shape: Shape) -> int:
    return (Number, Constants, String, Array, Object).index(type(shape))


def _common_multiple(steps: list[Fraction]) -> Fraction:
    return Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
