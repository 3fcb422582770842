"""The text that a Lark grammar's `%ignore` lets stand between terminals."""

from collections.abc import Iterator

from grammar_cache.notations.lark.terminals import Matches
from grammar_cache.regular.charset import CharSet, partition
from grammar_cache.regular.dfa import Dfa, explore

MAX_GAP = 100
"""In characters, so that a model that likes whitespace must go on."""

_Threads = frozenset[tuple[Matches, int]]
"""The ignored terminals that the last piece may be, each with its state. There are none before the first."""


def gap_between(ban: CharSet, following: CharSet, ignored: list[Matches]) -> Dfa:
    """Any run of `ignored` pieces between a terminal that leaves `ban` and one of the characters `following`.

    A piece takes all that it can, as in Lark. Otherwise a comment could end in the middle of its line.
    """
    starts = frozenset((piece, 0) for piece in ignored)
    consumed = [members for piece in ignored for edges in piece.dfa.edges for members, _ in edges]
    classes = partition([ban, *consumed, *(each for piece in ignored for each in piece.bans.values())])

    def step(threads: _Threads, characters: CharSet) -> _Threads:
        return frozenset(
            (piece, target)
            for piece, state in threads
            for members, target in piece.dfa.edges[state]
            if members & characters
        )

    def may_end(threads: _Threads, characters: CharSet) -> bool:
        bans = [piece.bans[state] for piece, state in threads if state in piece.bans] if threads else [ban]
        return any(not each & characters for each in bans) and not step(threads, characters)

    def edges_of(threads: _Threads) -> Iterator[tuple[CharSet, _Threads]]:
        for characters in classes:
            if onward := step(starts if may_end(threads, characters) else threads, characters):
                yield characters, onward

    no_piece: _Threads = frozenset()
    return explore(no_piece, edges_of, lambda threads: may_end(threads, following))
