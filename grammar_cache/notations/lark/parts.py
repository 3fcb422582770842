"""The parts of a Lark grammar's rules, and the boundaries that each can leave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from grammar_cache.grammar.grammar import fixed_point
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.lark.boundaries import Boundary

Exits = frozenset[Boundary | None]
"""The boundaries that a part can end with. None is its empty text, which passes on the boundary before."""

PASSES_ON: Exits = frozenset({None})


@dataclass(frozen=True, eq=False)
class Reading:
    """A lexeme's matches after one boundary. Boundaries that allow the same matches share a reading."""

    exits: Exits
    lower: Callable[[Exits], NodeId]
    """Lowers the matches that end with one of the given exits."""


@dataclass(eq=False)
class Part:
    """A part of a rule. The base class is the empty text. `find_exits` fills in the subclasses' fields."""

    exits: Exits = PASSES_ON
    inner: tuple["Part", ...] = ()
    first: frozenset[int] = frozenset()
    """The numbers of the lexemes that the part can start with."""


class Lexeme(Part):
    """A leaf of a rule: a string, a terminal or a `%json` value."""

    def __init__(self, after: Callable[[Boundary], Reading], is_wordy: bool = False) -> None:
        super().__init__(frozenset())
        self.after = cache(after)
        self.is_wordy = is_wordy
        """Whether most words can start the lexeme, as they can a name."""


class Gap(Lexeme):
    """Ignored text, which may be empty."""

    def __init__(self, after: Callable[[Boundary], Reading]) -> None:
        super().__init__(after)
        self.exits = PASSES_ON


class AnyOf(Part):
    def __init__(self, *options: Part) -> None:
        super().__init__(frozenset(), options)


class Rule(AnyOf):
    """A named rule. It may be recursive, so its body is put in `inner` later."""


class Pair(Part):
    def __init__(self, left: Part, right: Part) -> None:
        super().__init__(frozenset(), (left, right))


class Repeated(Part):
    def __init__(self, item: Part, least: int, most: int | None) -> None:
        super().__init__(frozenset(), (item,))
        self.least, self.most = least, most


def series(parts: list[Part]) -> Part:
    """A balanced tree of pairs, so that a long rule does not nest deeply."""
    if len(parts) < 2:
        return parts[0] if parts else Part()
    return Pair(series(parts[: len(parts) // 2]), series(parts[len(parts) // 2 :]))


def parts_under(root: Part) -> list[Part]:
    parts, seen = [root], {root}
    for part in parts:
        parts += (unseen := [inner for inner in dict.fromkeys(part.inner) if inner not in seen])
        seen.update(unseen)
    return parts


def find_exits(parts: list[Part], start: Boundary) -> list[Lexeme]:
    """Fills in `first` and `exits` of a root's `parts`, after `start`. Returns the lexemes, by number."""
    lexemes = [part for part in parts if isinstance(part, Lexeme)]
    for number, lexeme in enumerate(lexemes):
        lexeme.first = frozenset({number})
    inner = {part: part.inner for part in reversed(parts)}
    fixed_point(inner, grow)

    # A lexeme's exits depend on the exits of the parts that can stand before it.
    outside = Part(frozenset({start}))
    before: dict[Part, list[Part]] = {lexeme: [] for lexeme in lexemes}
    for left, right in [(outside, parts[0]), *_neighbours(parts)]:
        for number in right.first:
            before[lexemes[number]].append(left)

    def grow_exits(part: Part) -> bool:
        if not isinstance(part, Lexeme):
            return grow(part)
        known = part.exits
        boundaries = {boundary for left in before[part] for boundary in left.exits if boundary}
        part.exits = known.union(*(part.after(boundary).exits for boundary in sorted(boundaries)))
        return part.exits != known

    fixed_point({outside: (), **inner, **before}, grow_exits)
    return lexemes


def grow(part: Part) -> bool:
    """Recomputes `first` and `exits` from the inner parts. Returns whether they changed."""
    known = part.first, part.exits
    if isinstance(part, Pair):
        left, right = part.inner
        part.first = left.first | right.first if None in left.exits else left.first
        part.exits = right.exits - PASSES_ON | left.exits if None in right.exits else right.exits
    elif part.inner:
        part.first = part.first.union(*(inner.first for inner in part.inner))
        part.exits = part.exits.union(*(inner.exits for inner in part.inner))
        if isinstance(part, Repeated) and not part.least:
            part.exits |= PASSES_ON
    return known != (part.first, part.exits)


def words_after(parts: list[Part], lexemes: list[Lexeme]) -> dict[Part, set[int]]:
    """For each part, the wordy lexemes that can come next. Call `find_exits` first."""
    words: dict[Part, set[int]] = {part: set() for part in parts}
    for left, right in _neighbours(parts):
        words[left].update(number for number in right.first if lexemes[number].is_wordy)
    ends: dict[Part, list[Part]] = {part: [] for part in parts}
    for part in parts:
        is_closed = isinstance(part, Pair) and None not in part.inner[1].exits
        for last in part.inner[1:] if is_closed else part.inner:
            ends[last].append(part)

    def inherit(part: Part) -> bool:
        known = len(words[part])
        words[part].update(*(words[outer] for outer in ends[part]))
        return len(words[part]) > known

    fixed_point(ends, inherit)
    return words


def _neighbours(parts: list[Part]) -> Iterator[tuple[Part, Part]]:
    for part in parts:
        if isinstance(part, Pair) or (isinstance(part, Repeated) and part.most != 1):
            yield part.inner[0], part.inner[-1]
