"""Finds valid values, for the checked parts of a grammar to fall back on.

An example must be a sentence of the grammar too, so the search and the lowering take their shapes and
layouts from the same place. The search is seeded and starts plain: the first guess is the least value of a
shape, and later guesses stray further from it.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from random import Random
from typing import Any, TypeVar

from grammar_cache.regular.charset import CharSet
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import Term, meets
from grammar_cache.schema.guesses import NoExampleError, guess_number, guess_text, numbers_in_turn
from grammar_cache.schema.keys import KeyClass, Layout, Layouts
from grammar_cache.schema.languages import Language, language_of
from grammar_cache.schema.shapes import Array, Constants, Number, Object, Open, Shape, String, joined
from grammar_cache.schema.validator import Validator
from grammar_cache.schema.values import compact, identity_of

MAX_GUESSES = 300
MAX_INNER_GUESSES = 12
MAX_MISSES = 2_000
MAX_VALUES = 20_000
"""Both for one example, counting every part of every guess."""
MAX_DEPTH = 64

T = TypeVar("T")


class Examples:
    def __init__(self, algebra: Algebra, layouts: Layouts, validator: Validator, alphabet: CharSet) -> None:
        self._algebra = algebra
        self.layouts = layouts
        self.validator = validator
        self.alphabet = alphabet
        self.found: dict[Open, Any] = {}
        self.given_up: set[Open] = set()
        self._offered: dict[Term, Sequence[Shape]] = {}
        self._keys: dict[tuple[Language, frozenset[str]], str | None] = {}

    def offered(self, term: Term) -> Sequence[Shape]:
        """The shapes that are generated. A closed object gets other keys only if no object can do without."""
        if term not in self._offered:
            shapes = self._algebra.shapes(term)
            closed = [
                shape for shape in shapes if isinstance(shape, Object) and self.layouts.is_closed(shape)
            ]
            strained = {shape: None for shape in closed if self.layouts.needs_unlisted_key(shape)}
            opened = [
                replace(shape, speaks_of_others=True) for shape in closed if shape.deferred or shape.min
            ]
            self._offered[term] = offered = [shape for shape in shapes if shape not in strained]
            for wider in (strained, opened):
                if wider and not any(isinstance(s, Object) and self._has_value(s, term) for s in offered):
                    offered += wider
        return self._offered[term]

    def of_shape(self, shape: Open, term: Term) -> Any:
        """A value of `shape` that meets `term`, which holds the keywords that the shape leaves to checks."""
        if not self._has_value(shape, term):
            self.given_up.add(shape)
            raise NoExampleError
        return self.found[shape]

    def key(self, keys: Language, declared: frozenset[str]) -> str | None:
        if (keys, declared) not in self._keys:
            self._keys[keys, declared] = None
            with suppress(NoExampleError):
                self._keys[keys, declared] = _Search(self).key(keys, declared, {}, 0)
        return self._keys[keys, declared]

    def _has_value(self, shape: Open, term: Term) -> bool:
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

    def valid_guess(self, shape: Open, term: Term, stray: int, tries: int) -> Any:
        found = self._examples.found
        if shape in found and not stray:
            return found[shape]
        value = self._until(partial(self._guess, shape), partial(self._meets, term), stray, tries)
        found.setdefault(shape, value)
        return value

    def key(self, keys: Language, declared: frozenset[str], used: dict[str, Any], stray: int) -> str:
        term = tuple(each.part for each in keys.deferred)
        guess = partial(guess_text, keys, self._examples.alphabet, self._random)

        def fits(key: str) -> bool:
            return key not in declared and key not in used and self._meets(term, key)

        return self._until(guess, fits, stray + len(used), MAX_GUESSES)

    def _meets(self, term: Term, value: Any) -> bool:
        return meets(self._examples.validator, term, value)

    def _until(self, guess: Callable[[int], T], fits: Callable[[T], bool], stray: int, tries: int) -> T:
        for attempt in range(tries):
            with suppress(NoExampleError):
                if fits(value := guess(stray + attempt)):
                    return value
            self._misses_left -= 1
            if min(self._misses_left, self._values_left) <= 0:
                break
        raise NoExampleError

    def _sometimes(self, stray: int) -> int:
        """Every other guess leaves half of its parts plain, so that the example stays short."""
        return stray if stray % 2 == 0 or self._random.random() < 0.5 else 0

    def _shapes(self, term: Term) -> list[Shape]:
        shapes = (shape for shape in self._examples.offered(term) if shape not in self._examples.given_up)
        return sorted(shapes, key=lambda shape: (Number, Constants, String, Array, Object).index(type(shape)))

    def _value(self, term: Term, stray: int) -> Any:
        self._values_left -= 1
        if self._values_left <= 0 or self._within.count(term) > 1 or len(self._within) > MAX_DEPTH:
            raise NoExampleError
        shapes = self._shapes(term)
        if stray:
            self._random.shuffle(shapes)
        self._within.append(term)
        try:
            for shape in shapes:
                if isinstance(shape, Constants):
                    values = list(shape.values.values())
                    return (
                        self._random.choice(values) if stray else min(values, key=lambda v: len(compact(v)))
                    )
                with suppress(NoExampleError):
                    tries = MAX_INNER_GUESSES if shape.deferred or isinstance(shape, String) else 1
                    return self.valid_guess(shape, term, stray, tries)
        finally:
            self._within.pop()
        raise NoExampleError

    def _guess(self, shape: Open, stray: int) -> Any:
        match shape:
            case Number():
                return guess_number(shape, self._random, stray)
            case String():
                return guess_text(language_of(shape), self._examples.alphabet, self._random, stray)
            case Array():
                return self._array(shape, stray)
            case Object():
                return self._object(shape, stray)

    def _array(self, shape: Array, stray: int) -> list[Any]:
        room = 2 + len(shape.prefix) + sum(times for _, times in shape.contains[1:])
        length = shape.min + (self._random.randint(0, room) if stray else 0)
        length = length if shape.max is None else min(length, shape.max)
        if length > self._values_left:
            raise NoExampleError
        terms = [shape.item(index) for index in range(length)]
        for wish, times in shape.contains:
            # Items that meet the wish by chance count too, so fewer may do.
            forced = self._random.choice((times, times, min(times, 1)))
            for index in self._random.sample(range(length), forced):
                variants, wished = shape.variants(shape.item(index)), joined(terms[index], wish)
                terms[index] = wished if wished in variants else variants[-1]
        if not shape.unique:
            return [self._value(term, self._sometimes(stray)) for term in terms]
        supplies = {term: self._supply(term, stray) for term in set(terms)}
        items: dict[Hashable, Any] = {}
        for term in terms:
            take = partial(_next_of, supplies[term])
            item = self._until(take, lambda each: identity_of(each) not in items, 0, MAX_GUESSES + len(items))
            items[identity_of(item)] = item
        return list(items.values())

    def _supply(self, term: Term, stray: int) -> Iterator[Any]:
        """Values that seldom repeat: first those that can be listed, since an array may need them all."""
        for shape in self._shapes(term) if stray % 4 == 0 else ():
            if isinstance(shape, Constants):
                yield from shape.values.values()
            elif isinstance(shape, Number):
                for number in takewhile(lambda _: self._values_left > 0, numbers_in_turn(shape)):
                    self._values_left -= 1
                    if self._meets(term, number):
                        yield number
        for further in count(stray):
            yield self._value(term, further)

    def _object(self, shape: Object, stray: int) -> dict[str, Any]:
        layout = self._examples.layouts.of(shape)
        if layout is None or shape.min > self._values_left:
            raise NoExampleError
        values = {m.key: self._value(m.term, self._sometimes(stray)) for m in layout.members if m.required}
        size = max(shape.min, len(values))
        if stray:
            size += self._random.choice((0, 1, 1, 2, 3, len(layout.members)))
        size = size if shape.max is None else min(size, shape.max)
        optional = [member for member in layout.members if not member.required]
        if stray:
            self._random.shuffle(optional)
        for member in optional if not layout.others or stray % 4 < 3 else ():
            if len(values) < size:
                with suppress(NoExampleError):
                    values[member.key] = self._value(member.term, self._sometimes(stray))
        ordered = {member.key: values[member.key] for member in layout.members if member.key in values}
        self._add_other_keys(ordered, size, layout, stray)
        if not shape.min <= len(ordered) <= size:
            raise NoExampleError
        return ordered

    def _add_other_keys(self, members: dict[str, Any], size: int, layout: Layout, stray: int) -> None:
        def is_generated(others: KeyClass) -> bool:
            return self._examples.key(others.keys, layout.declared) is not None

        classes = list(filter(is_generated, layout.others)) if len(members) < size else []
        while classes and len(members) < size:
            keys, term = others = self._random.choice(classes)
            try:
                key = self.key(keys, layout.declared, members, stray)
                members[key] = self._value(term, self._sometimes(stray))
            except NoExampleError:
                classes.remove(others)


def _next_of(supply: Iterator[T], _stray: int) -> T:
    for value in supply:
        return value
    raise NoExampleError
