"""Finds a valid example of each checked value, so that an answer can always be closed with it.

The example's text becomes the `witness` of the value's `Checked` node. It must also be a sentence of the
grammar, so the search and the lowering share their shapes and layouts.

The search guesses values from a shape's fields, with a fixed seed, and validates them. So it meets a keyword
that is only in `deferred` by luck alone. The first guess has `variety` 0, which gives a shape's simplest
value, and later guesses have more variety.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import chain, count, takewhile
from random import Random
from typing import Any, TypeVar

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.sampling import NoTextError, text_of_dfa, text_of_pattern
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import meets
from grammar_cache.schema.document import Term
from grammar_cache.schema.numbers import common_step, double_range, integer_range
from grammar_cache.schema.object_layout import KeyClass, Layout, Layouts
from grammar_cache.schema.shapes import Array, Constants, Number, Object, Shape, String, TypedShape, joined
from grammar_cache.schema.string_language import StringLanguage, language_of
from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import compact, identity_of

MAX_GUESSES = 300
MAX_INNER_GUESSES = 12
MAX_MISSES = 2_000
MAX_VALUES = 20_000
"""`MAX_MISSES` and `MAX_VALUES` limit the search for one example, and count every part of every guess."""
MAX_DEPTH = 64

T = TypeVar("T")


class Examples:
    def __init__(self, algebra: Algebra, layouts: Layouts, validator: Validator, alphabet: CharSet) -> None:
        self._algebra = algebra
        self.layouts = layouts
        self.validator = validator
        self.alphabet = alphabet
        self.found: dict[TypedShape, Any] = {}
        self.given_up: set[TypedShape] = set()
        self._offered: dict[Term, Sequence[Shape]] = {}
        self._keys: dict[tuple[StringLanguage, frozenset[str]], str | None] = {}

    def offered(self, term: Term) -> Sequence[Shape]:
        """The shapes to generate. A closed object gets unlisted keys only if no object is valid without."""
        if term not in self._offered:
            shapes = self._algebra.shapes(term)
            closed = [
                shape for shape in shapes if isinstance(shape, Object) and self.layouts.is_closed(shape)
            ]
            with_unlisted_keys = {shape: None for shape in closed if self.layouts.needs_unlisted_key(shape)}
            opened = [
                replace(shape, has_rule_for_others=True) for shape in closed if shape.deferred or shape.min
            ]
            self._offered[term] = offered = [shape for shape in shapes if shape not in with_unlisted_keys]
            for wider in (with_unlisted_keys, opened):
                if wider and not any(isinstance(s, Object) and self._has_value(s, term) for s in offered):
                    offered += wider
        return self._offered[term]

    def of_shape(self, shape: TypedShape, term: Term) -> Any:
        """A value of `shape` that meets `term`, which holds the keywords that the shape leaves to checks."""
        if not self._has_value(shape, term):
            self.given_up.add(shape)
            raise NoExampleError
        return self.found[shape]

    def key(self, keys: StringLanguage, declared: frozenset[str]) -> str | None:
        """An example of an undeclared key, or None if none was found."""
        if (keys, declared) not in self._keys:
            self._keys[keys, declared] = None
            with suppress(NoExampleError):
                self._keys[keys, declared] = _Search(self).key(keys, declared, {}, 0)
        return self._keys[keys, declared]

    def _has_value(self, shape: TypedShape, term: Term) -> bool:
        if shape not in self.found:
            with suppress(NoExampleError):
                _Search(self).valid_guess(shape, term, 0, MAX_GUESSES)
        return shape in self.found


class _Search:
    """The search for one example."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._random = Random(0)
        self._misses_left = MAX_MISSES
        self._values_left = MAX_VALUES
        self._within: list[Term] = []

    def valid_guess(self, shape: TypedShape, term: Term, variety: int, tries: int) -> Any:
        found = self._examples.found
        if shape in found and not variety:
            return found[shape]
        value = self._until(partial(self._guess, shape), partial(self._meets, term), variety, tries)
        found.setdefault(shape, value)
        return value

    def key(self, keys: StringLanguage, declared: frozenset[str], used: dict[str, Any], variety: int) -> str:
        term = tuple(each.part for each in keys.deferred)
        guess = partial(guess_text, keys, self._examples.alphabet, self._random)

        def fits(key: str) -> bool:
            return key not in declared and key not in used and self._meets(term, key)

        return self._until(guess, fits, variety + len(used), MAX_GUESSES)

    def _meets(self, term: Term, value: Any) -> bool:
        return meets(self._examples.validator, term, value)

    def _until(self, guess: Callable[[int], T], fits: Callable[[T], bool], variety: int, tries: int) -> T:
        for attempt in range(tries):
            with suppress(NoExampleError):
                if fits(value := guess(variety + attempt)):
                    return value
            self._misses_left -= 1
            if min(self._misses_left, self._values_left) <= 0:
                break
        raise NoExampleError

    def _sometimes(self, variety: int) -> int:
        """The variety for one part of a guess. Odd guesses keep half of their parts simple, to stay short."""
        return variety if variety % 2 == 0 or self._random.random() < 0.5 else 0

    def _shapes(self, term: Term) -> list[Shape]:
        shapes = (shape for shape in self._examples.offered(term) if shape not in self._examples.given_up)
        return sorted(shapes, key=lambda shape: (Number, Constants, String, Array, Object).index(type(shape)))

    def _value(self, term: Term, variety: int) -> Any:
        self._values_left -= 1
        if self._values_left <= 0 or self._within.count(term) > 1 or len(self._within) > MAX_DEPTH:
            raise NoExampleError
        shapes = self._shapes(term)
        if variety:
            self._random.shuffle(shapes)
        self._within.append(term)
        try:
            for shape in shapes:
                if isinstance(shape, Constants):
                    values = list(shape.values.values())
                    return (
                        self._random.choice(values) if variety else min(values, key=lambda v: len(compact(v)))
                    )
                with suppress(NoExampleError):
                    tries = MAX_INNER_GUESSES if shape.deferred or isinstance(shape, String) else 1
                    return self.valid_guess(shape, term, variety, tries)
        finally:
            self._within.pop()
        raise NoExampleError

    def _guess(self, shape: TypedShape, variety: int) -> Any:
        match shape:
            case Number():
                return guess_number(shape, self._random, variety)
            case String():
                return guess_text(language_of(shape), self._examples.alphabet, self._random, variety)
            case Array():
                return self._array(shape, variety)
            case Object():
                return self._object(shape, variety)

    def _array(self, shape: Array, variety: int) -> list[Any]:
        room = 2 + len(shape.prefix) + sum(times for _, times in shape.contains[1:])
        length = shape.min + (self._random.randint(0, room) if variety else 0)
        length = length if shape.max is None else min(length, shape.max)
        if length > self._values_left:
            raise NoExampleError
        terms = [shape.item(index) for index in range(length)]
        for contained, times in shape.contains:
            # Other items may match `contains` by chance, so sometimes force fewer.
            forced = self._random.choice((times, times, min(times, 1)))
            for index in self._random.sample(range(length), forced):
                variants, containing = shape.variants(shape.item(index)), joined(terms[index], contained)
                terms[index] = containing if containing in variants else variants[-1]
        if not shape.unique:
            return [self._value(term, self._sometimes(variety)) for term in terms]
        supplies = {term: self._supply(term, variety) for term in set(terms)}
        items: dict[Hashable, Any] = {}
        for term in terms:
            take = partial(_next_of, supplies[term])
            item = self._until(take, lambda each: identity_of(each) not in items, 0, MAX_GUESSES + len(items))
            items[identity_of(item)] = item
        return list(items.values())

    def _supply(self, term: Term, variety: int) -> Iterator[Any]:
        """Candidates for `uniqueItems`. Enumerable values come first, since an array may need them all."""
        for shape in self._shapes(term) if variety % 4 == 0 else ():
            if isinstance(shape, Constants):
                yield from shape.values.values()
            elif isinstance(shape, Number):
                for number in takewhile(lambda _: self._values_left > 0, numbers_in_turn(shape)):
                    self._values_left -= 1
                    if self._meets(term, number):
                        yield number
        for further in count(variety):
            yield self._value(term, further)

    def _object(self, shape: Object, variety: int) -> dict[str, Any]:
        layout = self._examples.layouts.of(shape)
        if layout is None or shape.min > self._values_left:
            raise NoExampleError
        values = {m.key: self._value(m.term, self._sometimes(variety)) for m in layout.members if m.required}
        size = max(shape.min, len(values))
        if variety:
            size += self._random.choice((0, 1, 1, 2, 3, len(layout.members)))
        size = size if shape.max is None else min(size, shape.max)
        optional = [member for member in layout.members if not member.required]
        if variety:
            self._random.shuffle(optional)
        for member in optional if not layout.others or variety % 4 < 3 else ():
            if len(values) < size:
                with suppress(NoExampleError):
                    values[member.key] = self._value(member.term, self._sometimes(variety))
        ordered = {member.key: values[member.key] for member in layout.members if member.key in values}
        self._add_other_keys(ordered, size, layout, variety)
        if not shape.min <= len(ordered) <= size:
            raise NoExampleError
        return ordered

    def _add_other_keys(self, members: dict[str, Any], size: int, layout: Layout, variety: int) -> None:
        def is_generated(others: KeyClass) -> bool:
            return self._examples.key(others.keys, layout.declared) is not None

        classes = list(filter(is_generated, layout.others)) if len(members) < size else []
        while classes and len(members) < size:
            keys, term = others = self._random.choice(classes)
            try:
                key = self.key(keys, layout.declared, members, variety)
                members[key] = self._value(term, self._sometimes(variety))
            except NoExampleError:
                classes.remove(others)


def _next_of(supply: Iterator[T], _variety: int) -> T:
    for value in supply:
        return value
    raise NoExampleError


class NoExampleError(Exception):
    pass


def guess_number(shape: Number, random: Random, variety: int) -> int | float:
    is_dense = not (shape.integer or shape.steps)
    step = Fraction(1, random.choice((2, 10, 64))) if is_dense and variety % 3 == 2 else common_step(shape)
    first, nearest, last = _multipliers(shape, step)
    if first < last or (first == last and not (is_dense and variety)):
        reach = random.choice((variety, variety * variety))
        return _number(step * random.randint(max(first, nearest - reach), min(last, nearest + reach)))
    low, high = double_range(shape)
    if not is_dense or low > high:
        raise NoExampleError
    return min(low + (high - low) * random.randint(1, 63) / 64, high)


def numbers_in_turn(shape: Number) -> Iterator[int | float]:
    """Every multiple of the shape's step that is in range, starting with the nearest to zero."""
    step = common_step(shape)
    first, nearest, last = _multipliers(shape, step)
    multipliers = chain(range(nearest, last + 1), range(nearest - 1, first - 1, -1)) if first <= last else ()
    return (_number(step * multiplier) for multiplier in multipliers)


def guess_text(language: StringLanguage, alphabet: CharSet, random: Random, variety: int) -> str:
    try:
        # If some patterns have no DFA, draw half of the guesses from one of them, and half from the DFA.
        if not language.unbuilt_patterns or variety % 2:
            return text_of_dfa(language.dfa, language.min, language.max, alphabet, random, variety)
        pattern = read_pattern(random.choice(language.unbuilt_patterns))
        text = text_of_pattern(pattern, alphabet, random, variety, language.min).ljust(language.min)
    except NoTextError:
        raise NoExampleError from None
    if (language.max is not None and len(text) > language.max) or not language.dfa.accepts(text):
        raise NoExampleError
    return text


def _multipliers(shape: Number, step: Fraction) -> tuple[int, int, int]:
    """The multipliers of `step` that are in range: the least, the nearest to zero, and the greatest."""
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
