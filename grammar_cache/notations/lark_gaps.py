"""The text that a Lark grammar's `%ignore` lets stand between terminals."""

from collections.abc import Iterator

from grammar_cache.notations.lark_terminals import Matches
from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, explore

MAX_GAP = 100
"""In characters, so that a model that likes whitespace must go on."""

_Readings = frozenset[tuple[Matches, int]]
"""The ignored terminals that the last piece may be, each with its state. There are none before the first."""


def gap_between(ban: CharSet, following: CharSet, ignored: list[Matches]) -> Dfa:
    """Any run of `ignored` pieces between a terminal that leaves `ban` and one of the characters `following`.

    A piece takes all that it can, as in Lark. Otherwise a comment could end in the middle of its line.
    """
    starts = frozenset((piece, 0) for piece in ignored)
    consumed = [members for piece in ignored for edges in piece.dfa.edges for members, _ in edges]
    classes = partition([ban, *consumed, *(each for piece in ignored for each in piece.bans.values())])

    def step(readings: _Readings, characters: CharSet) -> _Readings:
        return frozenset(
            (piece, target)
            for piece, state in readings
            for members, target in piece.dfa.edges[state]
            if members & characters
        )

    def may_end(readings: _Readings, characters: CharSet) -> bool:
        bans = [piece.bans[state] for piece, state in readings if state in piece.bans] if readings else [ban]
        return any(not each & characters for each in bans) and not step(readings, characters)

    def edges_of(readings: _Readings) -> Iterator[tuple[CharSet, _Readings]]:
        for characters in classes:
            if onward := step(starts if may_end(readings, characters) else readings, characters):
                yield characters, onward

    no_piece: _Readings = frozenset()
    return explore(no_piece, edges_of, lambda readings: may_end(readings, following))
