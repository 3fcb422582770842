"""The typed form of a schema: a union of shapes, each of one JSON type or a set of constants.

An empty union is unsatisfiable. A shape refers to its items and values by `Term`s, which are expanded only on
demand, so a recursive schema stays finite.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from grammar_cache.regular.determinize import matches_of
from grammar_cache.schema.document import Term
from grammar_cache.schema.values import identity_of, plainest

T = TypeVar("T")


class Deferred(NamedTuple):
    """One keyword of one subschema.

    In a shape's `deferred`, a check enforces it by validating the value against that whole subschema. As an
    `origin`, it only says where a rule came from, in case the rule needs a note or a check.
    """

    part: int
    """The subschema's id, or `~id` if the value must violate the subschema."""
    keyword: str


@dataclass(frozen=True, eq=False)
class Constants:
    values: dict[Hashable, Any]

    @staticmethod
    def of(values: Iterable[Any]) -> "Constants":
        return Constants({identity_of(value): value for value in values})


class Bound(NamedTuple):
    value: int | float
    exclusive: bool = False


@dataclass(frozen=True)
class Number:
    integer: bool = False
    low: Bound | None = None
    high: Bound | None = None
    steps: tuple[int | float, ...] = ()
    deferred: tuple[Deferred, ...] = ()
    quoted_by: int | None = None
    """See `String.quoted_by`."""


class TextRule(NamedTuple):
    """A pattern, format or list of texts that a string must match or, if `origin.part` is negative, avoid."""

    kind: Literal["pattern", "format", "texts"]
    argument: Any
    origin: Deferred


@dataclass(frozen=True)
class String:
    min: int = 0
    max: int | None = None
    rules: tuple[TextRule, ...] = ()
    deferred: tuple[Deferred, ...] = ()
    quoted_by: int | None = None
    """The subschema with `x-quote`, which narrows what is generated but not what is valid."""


@dataclass(frozen=True)
class Array:
    prefix: tuple[Term, ...] = ()
    items: Term = ()
    min: int = 0
    max: int | None = None
    unique: Deferred | None = None
    contains: tuple[tuple[Term, int], ...] = ()
    """Each `contains`, with how many items must match. Only examples use the count: a check enforces it."""
    deferred: tuple[Deferred, ...] = ()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def variants(self, item: Term) -> tuple[Term, ...]:
        """An item's term alone, with each `contains`, and with all. A variant may declare more keys."""
        all_contained = [contained for contained, _ in self.contains]
        return tuple(
            dict.fromkeys(
                joined(item, contained) for contained in [(), *all_contained, all_joined(all_contained)]
            )
        )


@dataclass(frozen=True, eq=False)
class KeyRule:
    """One subschema's `properties`, `patternProperties` and `additionalProperties`."""

    named: dict[str, Term]
    patterns: tuple[tuple[str, Term], ...] = ()
    others: Term = ()
    origin: Deferred | None = None


class Tag(NamedTuple):
    """A discriminator: the key that names a union's branch. It is always written, and written first."""

    key: str
    names: Term
    """The key's values for this branch, used if the branch's own schema does not list any."""
    origin: Deferred


@dataclass(frozen=True)
class Object:
    rules: tuple[KeyRule, ...] = ()
    required: tuple[str, ...] = ()
    names: Term = ()
    min: int = 0
    max: int | None = None
    counted_by: tuple[Deferred, ...] = ()
    listed: tuple[str, ...] | None = None
    """The keys of `properties`, in order, without the keys that only a condition mentions."""
    has_rule_for_others: bool = False
    implied: tuple[str, ...] = ()
    """The keys that this outcome of a condition implies, though no subschema requires them."""
    dependents: tuple[str, ...] = ()
    """The keys that `dependentRequired` asks for."""
    tags: tuple[Tag, ...] = ()
    """Tags narrow what is generated but not what is valid, so proofs of emptiness ignore them."""
    deferred: tuple[Deferred, ...] = ()

    @property
    def mandatory(self) -> tuple[str, ...]:
        return joined(self.implied, joined(self.required, self.dependents))


TypedShape = Number | String | Array | Object
Shape = Constants | TypedShape

LITERALS = Constants.of([None, True, False])
ANYTHING: tuple[Shape, ...] = (Object(), Array(), String(), Number(), LITERALS)

_PYTHON_TYPES: dict[type, Any] = {Number: [int, float], String: [str], Array: [list], Object: [dict]}


def joined(left: tuple[T, ...], right: tuple[T, ...]) -> tuple[T, ...]:
    """Concatenates without repeats. For terms, that is their conjunction."""
    return tuple(dict.fromkeys(left + right)) if left and right else left or right


def all_joined(terms: Iterable[Term]) -> Term:
    return tuple({part: None for term in terms for part in term})


def with_deferred(shape: Shape, keyword: Deferred) -> Shape:
    if isinstance(shape, Constants):
        return shape
    return replace(shape, deferred=joined(shape.deferred, (keyword,)))


def intersect(left: Shape, right: Shape) -> Shape | None:
    """The intersection, or None if it is plainly empty.

    The result is built field by field, so a field that is not merged here silently falls back to its default.
    Constants are filtered only by type, so the caller must validate them.
    """
    if isinstance(left, Constants):
        return _constants_within(left, right)
    if isinstance(right, Constants):
        return _constants_within(right, left)
    both: TypedShape
    match left, right:
        case Number(), Number():
            low = max(filter(None, (left.low, right.low)), default=None)
            high = min(
                filter(None, (left.high, right.high)), key=lambda b: (b.value, -b.exclusive), default=None
            )
            if low and high and (low.value, low.exclusive or high.exclusive) > (high.value, False):
                return None
            steps, quoted_by = joined(left.steps, right.steps), left.quoted_by or right.quoted_by
            both = Number(left.integer or right.integer, low, high, steps, quoted_by=quoted_by)
        case String(), String():
            quoted_by = left.quoted_by or right.quoted_by
            both = String(*_counts(left, right), joined(left.rules, right.rules), quoted_by=quoted_by)
        case Array(), Array():
            places = range(max(len(left.prefix), len(right.prefix)))
            both = Array(
                tuple(joined(left.item(index), right.item(index)) for index in places),
                joined(left.items, right.items),
                *_counts(left, right),
                left.unique or right.unique,
                joined(left.contains, right.contains),
            )
        case Object(), Object():
            both = Object(
                joined(left.rules, right.rules),
                joined(left.required, right.required),
                joined(left.names, right.names),
                *_counts(left, right),
                joined(left.counted_by, right.counted_by),
                right.listed if left.listed is None else joined(left.listed, right.listed or ()),
                left.has_rule_for_others or right.has_rule_for_others,
                joined(left.implied, right.implied),
                joined(left.dependents, right.dependents),
                joined(left.tags, right.tags),
            )
        case _:
            return None
    if not isinstance(both, Number) and both.max is not None and both.min > both.max:
        return None
    return replace(both, deferred=joined(left.deferred, right.deferred))


def product(left: Iterable[Shape], right: Sequence[Shape]) -> list[Shape]:
    """The intersection of two unions."""
    return [both for one in left for other in right if (both := intersect(one, other))]


def value_term(shape: Object, key: str) -> Term:
    """The term for the value of `key`. A pattern that has no DFA is left to a check."""
    term: Term = ()
    for rule in shape.rules:
        term = joined(term, rule.named.get(key, ()))
        is_other = key not in rule.named
        for pattern, held in rule.patterns:
            matches = matches_of(pattern)
            if matches is None or matches.accepts(key):
                is_other = False
                term = joined(term, held if matches else ())
        term = joined(term, rule.others if is_other else ())
    return term


def required_terms(shape: Shape) -> list[Term]:
    """The terms of the keys or items that every value of `shape` has."""
    if isinstance(shape, Object):
        return [value_term(shape, key) for key in shape.mandatory]
    if isinstance(shape, Array):
        return [shape.item(index) for index in range(min(shape.min, len(shape.prefix) + 1))]
    return []


def _counts(left: String | Array | Object, right: String | Array | Object) -> tuple[int, int | None]:
    return max(left.min, right.min), min((n for n in (left.max, right.max) if n is not None), default=None)


def _constants_within(constants: Constants, other: Shape) -> Constants | None:
    values = constants.values.items()
    if isinstance(other, Constants):
        kept = {key: value for key, value in values if key in other.values}
    else:
        kept = {key: value for key, value in values if type(value) in _PYTHON_TYPES[type(other)]}
        if isinstance(other, Number) and other.integer:
            kept = {key: plainest(value) for key, value in kept.items() if value % 1 == 0}
    return Constants(kept) if kept else None
