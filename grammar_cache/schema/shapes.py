"""The typed tree: a schema is a union of shapes, each of one JSON type. No shapes means unsatisfiable.

A shape names its parts by `Term`s, which are expanded only when needed, so recursion costs nothing.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from grammar_cache.regular.determinize import matches_of
from grammar_cache.schema.checks import Term
from grammar_cache.schema.values import identity_of, plainest

T = TypeVar("T")


class Deferred(NamedTuple):
    """A keyword that is left to a check: the value must meet `part`, a member of a `Term`."""

    part: int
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
    """As for a string."""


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
    """The subschema with `x-quote`. That narrows what is generated, and not what is valid."""


@dataclass(frozen=True)
class Array:
    prefix: tuple[Term, ...] = ()
    items: Term = ()
    min: int = 0
    max: int | None = None
    unique: Deferred | None = None
    contains: tuple[tuple[Term, int], ...] = ()
    """What some number of the items must meet. This guides examples; a deferred keyword enforces it."""
    deferred: tuple[Deferred, ...] = ()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def variants(self, item: Term) -> tuple[Term, ...]:
        """An item as it is, as each `contains` wants it, and as all do. A variant may declare more keys."""
        wishes = [wish for wish, _ in self.contains]
        return tuple(dict.fromkeys(joined(item, wish) for wish in [(), *wishes, all_joined(wishes)]))


@dataclass(frozen=True, eq=False)
class KeyRule:
    """One schema's say on what each key holds."""

    named: dict[str, Term]
    patterns: tuple[tuple[str, Term], ...] = ()
    others: Term = ()
    origin: Deferred | None = None


class Tag(NamedTuple):
    """A key that names the branch of a union, and so is always written, and first."""

    key: str
    names: Term
    """What to call the branch if its own schema for the key does not say."""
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
    """The keys of `properties`, in order. Those that only a condition mentions are not among them."""
    speaks_of_others: bool = False
    implied: tuple[str, ...] = ()
    """The keys that must be there for a condition to come out this way, though no schema requires them."""
    dependents: tuple[str, ...] = ()
    """The keys that `dependentRequired` asks for."""
    tags: tuple[Tag, ...] = ()
    """These narrow what is generated, and not what is valid, so proofs of emptiness ignore them."""
    deferred: tuple[Deferred, ...] = ()

    @property
    def mandatory(self) -> tuple[str, ...]:
        return joined(self.implied, joined(self.required, self.dependents))


Open = Number | String | Array | Object
Shape = Constants | Open

LITERALS = Constants.of([None, True, False])
ANYTHING: tuple[Shape, ...] = (Object(), Array(), String(), Number(), LITERALS)

_PYTHON_TYPES: dict[type, Any] = {Number: [int, float], String: [str], Array: [list], Object: [dict]}


def joined(left: tuple[T, ...], right: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(left + right)) if left and right else left or right


def all_joined(terms: Iterable[Term]) -> Term:
    return tuple({part: None for term in terms for part in term})


def with_deferred(shape: Shape, keyword: Deferred) -> Shape:
    if isinstance(shape, Constants):
        return shape
    return replace(shape, deferred=joined(shape.deferred, (keyword,)))


def intersect(left: Shape, right: Shape) -> Shape | None:
    """None if the two plainly share no value. Constants are matched by type alone: callers validate them."""
    if isinstance(left, Constants):
        return _constants_within(left, right)
    if isinstance(right, Constants):
        return _constants_within(right, left)
    both: Open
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
                left.speaks_of_others or right.speaks_of_others,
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
    return [both for one in left for other in right if (both := intersect(one, other))]


def value_term(shape: Object, key: str) -> Term:
    """What the value of `key` must meet. A pattern that has no automaton is left to a check."""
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


def owed_terms(shape: Shape) -> list[Term]:
    """The parts that every value of `shape` has."""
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
