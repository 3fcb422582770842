"""The text that a Lark grammar's `%ignore` lets stand between terminals."""

from collections.abc import Iterator

from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, explore

MAX_GAP = 100
"""In characters, so that a model that likes whitespace must go on."""

_Readings = frozenset[tuple[int, int]]
"""The ignored terminals that the last piece may be, each with its state. There are none before the first."""


def gap_before(following: CharSet, ignored: list[Dfa]) -> Dfa:
    """Any run of `ignored` pieces that may stand before one of the characters `following`.

    A piece takes all that it can, as in Lark. Otherwise a comment could end in the middle of its line.
    """
    starts = frozenset((piece, 0) for piece in range(len(ignored)))
    classes = partition(members for dfa in ignored for edges in dfa.edges for members, _ in edges)

    def step(readings: _Readings, characters: CharSet) -> _Readings:
        return frozenset(
            (piece, target)
            for piece, state in readings
            for members, target in ignored[piece].edges[state]
            if members & characters
        )

    def may_end(readings: _Readings, characters: CharSet) -> bool:
        is_whole = not readings or any(state in ignored[piece].accepting for piece, state in readings)
        return is_whole and not step(readings, characters)

    def edges_of(readings: _Readings) -> Iterator[tuple[CharSet, _Readings]]:
        for characters in classes:
            if onward := step(starts if may_end(readings, characters) else readings, characters):
                yield characters, onward

    no_piece: _Readings = frozenset()
    return explore(no_piece, edges_of, lambda readings: may_end(readings, following))
