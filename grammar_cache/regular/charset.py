"""Sets of Unicode characters."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

_SURROGATES = range(0xD800, 0xE000)
_END = 0x110000


class CharSet(NamedTuple):
    """A set of characters. It never holds a surrogate, so every member can be encoded in UTF-8."""

    edges: tuple[int, ...] = ()
    """The code points at which membership flips, ascending."""

    @staticmethod
    def of(characters: Iterable[str]) -> "CharSet":
        return _of("".join(characters))

    @staticmethod
    @lru_cache(maxsize=4096)
    def between(first: int, last: int) -> "CharSet":
        return CharSet.from_ranges([(first, last)])

    @staticmethod
    def from_ranges(ranges: Iterable[tuple[int, int]]) -> "CharSet":
        pieces = []
        for first, last in ranges:
            pieces.append((first, min(last + 1, _SURROGATES.start)))
            pieces.append((max(first, _SURROGATES.stop), min(last + 1, _END)))
        return _covered([edge for piece in pieces if piece[0] < piece[1] for edge in piece])

    @staticmethod
    def matching(find_runs: Callable[[str], Iterable[Any]]) -> "CharSet":
        """`find_runs` is the `finditer` of a regex such as `\\w+`."""
        return CharSet.from_ranges((run.start(), run.end() - 1) for run in find_runs(_all_code_points()))

    @staticmethod
    def union(sets: Iterable["CharSet"]) -> "CharSet":
        return _union(frozenset(sets))

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Each run of members, as its first and last code point."""
        return zip(self.edges[::2], (stop - 1 for stop in self.edges[1::2]), strict=True)

    def has(self, character: str) -> bool:
        return bool(bisect_right(self.edges, ord(character)) & 1)

    def characters(self) -> Iterator[str]:
        return (chr(code) for first, last in self.ranges() for code in range(first, last + 1))

    @property
    def size(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __invert__(self) -> "CharSet":
        return CharSet(tuple(sorted({0, _SURROGATES.start, _SURROGATES.stop, _END} ^ set(self.edges))))

    def __or__(self, other: "CharSet") -> "CharSet":
        return CharSet.union((self, other))

    def __and__(self, other: "CharSet") -> "CharSet":
        return _intersection(self, other)

    def __sub__(self, other: "CharSet") -> "CharSet":
        return self & ~other


@cache
def _all_code_points() -> str:
    return "".join(map(chr, range(_END)))


def _covered(edges: list[int]) -> CharSet:
    """The union of some ranges, which may overlap. `edges` has the start and the stop of each."""
    starts, stops = sorted(edges[::2]), sorted(edges[1::2])
    # If the nth stop comes before the next start, all n runs that have started are over.
    gaps = (gap for gap in zip(stops, starts[1:], strict=False) if gap[0] < gap[1])
    return CharSet((*starts[:1], *chain.from_iterable(gaps), *stops[-1:]))


@lru_cache(maxsize=1024)
def _of(characters: str) -> CharSet:
    return CharSet.from_ranges((ord(c), ord(c)) for c in characters)


@lru_cache(maxsize=4096)
def _union(sets: frozenset[CharSet]) -> CharSet:
    return _covered(list(chain.from_iterable(members.edges for members in sets)))


@lru_cache(maxsize=4096)
def _intersection(left: CharSet, right: CharSet) -> CharSet:
    return ~(~left | ~right)


ANY_CHARACTER = ~CharSet()


def partition(sets: Iterable[CharSet]) -> list[CharSet]:
    """Splits all characters into the fewest classes that none of `sets` tells apart."""
    flips: dict[int, int] = {}
    for bit, members in enumerate({ANY_CHARACTER, *sets}):
        for edge in members.edges:
            flips[edge] = flips.get(edge, 0) ^ (1 << bit)
    points = sorted(flips)
    classes: dict[int, list[int]] = {}
    membership = 0
    for start, stop in pairwise(points):
        membership ^= flips[start]
        classes.setdefault(membership, []).extend((start, stop))
    return [CharSet(tuple(edges)) for membership, edges in classes.items() if membership]
