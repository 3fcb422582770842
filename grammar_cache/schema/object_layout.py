"""An object's layout: the keys that it may have, in the schema's order, with any discriminator first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from grammar_cache.regular.determinize import matches_of
from grammar_cache.regular.dfa import Dfa, TooComplexError, one_of
from grammar_cache.schema.algebra import Algebra
from grammar_cache.schema.checks import meets
from grammar_cache.schema.document import Term
from grammar_cache.schema.shapes import Constants, Deferred, Object, String, all_joined, joined, value_term
from grammar_cache.schema.string_language import StringLanguage, language_of
from grammar_cache.schema.validator import Validator

MAX_KEY_CLASSES = 64


class Member(NamedTuple):
    key: str
    term: Term
    required: bool


class KeyClass(NamedTuple):
    """Undeclared keys that match the same patterns, and so hold the same kind of value."""

    keys: StringLanguage
    term: Term


@dataclass(frozen=True)
class Layout:
    members: list[Member]
    others: list[KeyClass]
    declared: frozenset[str]
    """The names that an undeclared key may not have: the members, and the forbidden keys."""
    deferred: tuple[Deferred, ...]
    leading: int
    """How many of the members are discriminators."""


class Layouts:
    def __init__(self, algebra: Algebra, validator: Validator, close_objects: bool) -> None:
        self._algebra = algebra
        self._validator = validator
        self._close_objects = close_objects
        self._layouts: dict[Object, Layout | None] = {}

    def is_closed(self, shape: Object) -> bool:
        """Whether `disable_additional_properties` applies."""
        return self._close_objects and shape.listed is not None and not shape.has_rule_for_others

    def needs_unlisted_key(self, shape: Object) -> bool:
        """Whether a condition would bring into a closed object a key that no schema lists or requires."""
        named = {*(shape.listed or ()), *shape.required, *shape.dependents}
        return self.is_closed(shape) and not named.issuperset(shape.implied)

    def of(self, shape: Object) -> Layout | None:
        """The object's layout, or None if `propertyNames` refuses a required key."""
        if shape not in self._layouts:
            self._layouts[shape] = self._lay_out(shape)
        return self._layouts[shape]

    def _lay_out(self, shape: Object) -> Layout | None:
        tags = tuple({tag.key: None for tag in shape.tags})
        closed, mandatory = self.is_closed(shape), {*tags, *shape.mandatory}
        offered = joined(tags, joined(shape.listed or (), shape.mandatory))
        declared = joined(offered, tuple({key: None for rule in shape.rules for key in rule.named}))
        members = [
            Member(key, self._value(shape, key), key in mandatory)
            for key in (offered if closed else declared)
            if meets(self._validator, shape.names, key)
        ]
        if sum(member.required for member in members) < len(mandatory):
            return None
        origins = {rule.origin: rule.patterns for rule in shape.rules if rule.origin and rule.patterns}
        deferred = [
            origin for origin, patterns in origins.items() if not all(matches_of(p) for p, _ in patterns)
        ]
        try:
            others = list(self._key_classes(shape, closed))
        except TooComplexError:
            term = all_joined(rule.others for rule in shape.rules if not rule.patterns)
            others, deferred = [KeyClass(keys, term) for keys in self._names(shape)], list(origins)
        return Layout(members, others, frozenset(declared), tuple(deferred), len(tags))

    def _value(self, shape: Object, key: str) -> Term:
        """The term for the key's value. A discriminator that allows any string is narrowed to its branch."""
        term = value_term(shape, key)
        for names in (tag.names for tag in shape.tags if tag.key == key):
            is_open = not all(isinstance(each, Constants) for each in self._algebra.shapes(term))
            if is_open and self._algebra.shapes(joined(term, names)):
                term = joined(term, names)
        return term

    def _names(self, shape: Object) -> Iterator[StringLanguage]:
        for names in self._algebra.shapes(shape.names):
            if isinstance(names, String):
                yield language_of(names)
            elif isinstance(names, Constants):
                texts = [name for name in names.values.values() if isinstance(name, str)]
                yield from [StringLanguage(one_of(texts))] if texts else []

    def _key_classes(self, shape: Object, closed: bool) -> Iterator[KeyClass]:
        patterns = {pattern: matches_of(pattern) for rule in shape.rules for pattern, _ in rule.patterns}
        unbuilt = {pattern for pattern, matches in patterns.items() if matches is None}
        built = tuple((pattern, matches) for pattern, matches in patterns.items() if matches)
        for names in self._names(shape):
            for dfa, matched in _split(names.dfa, built):
                term: Term = ()
                for rule in shape.rules:
                    held = [each for pattern, each in rule.patterns if pattern in matched]
                    is_other = not held and unbuilt.isdisjoint(pattern for pattern, _ in rule.patterns)
                    for each in [rule.others] if is_other else held:
                        term = joined(term, each)
                if (matched or unbuilt or not closed) and self._algebra.shapes(term):
                    yield KeyClass(replace(names, dfa=dfa), term)


@lru_cache(maxsize=256)
def _split(keys: Dfa, patterns: tuple[tuple[str, Dfa], ...]) -> list[tuple[Dfa, frozenset[str]]]:
    """Partitions `keys` into classes, each with the patterns that its keys match."""
    classes: list[tuple[Dfa, frozenset[str]]] = [(keys, frozenset())]
    for pattern, matches in patterns:
        halves = ((matches, {pattern}), (~matches, set[str]()))
        split = [(dfa & half, matched | extra) for dfa, matched in classes for half, extra in halves]
        classes = [(dfa, matched) for dfa, matched in split if not dfa.is_empty]
        if len(classes) > MAX_KEY_CLASSES:
            raise TooComplexError("its patterns overlap in too many ways")
    return classes
