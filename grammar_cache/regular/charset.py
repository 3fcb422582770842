"""Sets of Unicode characters."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

_SURROGATES = range(0xD800, 0xE000)
_END = 0x110000


class CharSet(NamedTuple):
    """Never holds a surrogate, so every member can be written in UTF-8."""

    edges: tuple[int, ...] = ()
    """The code points at which membership flips, ascending."""

    @staticmethod
    def of(characters: Iterable[str]) -> "CharSet":
        return CharSet.from_ranges((ord(c), ord(c)) for c in characters)

    @staticmethod
    def between(first: int, last: int) -> "CharSet":
        return CharSet.from_ranges([(first, last)])

    @staticmethod
    def from_ranges(ranges: Iterable[tuple[int, int]]) -> "CharSet":
        pieces = []
        for first, last in ranges:
            pieces.append((first, min(last + 1, _SURROGATES.start)))
            pieces.append((max(first, _SURROGATES.stop), min(last + 1, _END)))
        edges: list[int] = []
        for start, stop in sorted(piece for piece in pieces if piece[0] < piece[1]):
            if edges and start <= edges[-1]:
                edges[-1] = max(edges[-1], stop)
            else:
                edges += (start, stop)
        return CharSet(tuple(edges))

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
        flipped = (0, *self.edges, _END)
        return CharSet.from_ranges(zip(flipped[::2], (stop - 1 for stop in flipped[1::2]), strict=True))

    def __or__(self, other: "CharSet") -> "CharSet":
        return CharSet.union((self, other))

    def __and__(self, other: "CharSet") -> "CharSet":
        return _intersection(self, other)

    def __sub__(self, other: "CharSet") -> "CharSet":
        return self & ~other


@cache
def _all_code_points() -> str:
    return "".join(map(chr, range(_END)))


@lru_cache(maxsize=4096)
def _union(sets: frozenset[CharSet]) -> CharSet:
    return CharSet.from_ranges(span for members in sets for span in members.ranges())


@lru_cache(maxsize=4096)
def _intersection(left: CharSet, right: CharSet) -> CharSet:
    return ~(~left | ~right)


ANY_CHARACTER = ~CharSet()


def partition(sets: Iterable[CharSet]) -> list[CharSet]:
    """Splits all characters into the fewest classes that none of `sets` tells apart."""
    flips: dict[int, int] = {0: 0, _END: 0}
    for bit, members in enumerate(set(sets)):
        for edge in members.edges:
            flips[edge] = flips.get(edge, 0) ^ (1 << bit)
    points = sorted(flips)
    classes: dict[int, list[tuple[int, int]]] = {}
    membership = 0
    for start, stop in pairwise(points):
        membership ^= flips[start]
        classes.setdefault(membership, []).append((start, stop - 1))
    return [members for ranges in classes.values() if (members := CharSet.from_ranges(ranges))]
