"""Free text in which no excluded string starts, even one that would end in the text that follows."""

from collections.abc import Iterator
from functools import lru_cache

from grammar_cache.constraint import Choice, Concatenation, Constraint, Literal, Repetition, Schema
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, explore

Openings = frozenset[str | None]
"""The possible prefixes of a text.

"" means that the start is unknown, and None that the text may be empty.
"""

NO_TEXT: Openings = frozenset({None})
JSON_OPENINGS = frozenset('{["-0123456789tfn')


def openings(constraint: Constraint, then: Openings = NO_TEXT) -> Openings:
    """The possible prefixes of `constraint` followed by a text that starts as `then` says."""
    match constraint:
        case Literal(text):
            return frozenset({text}) if text else then
        case Schema():
            return JSON_OPENINGS
        case Choice(options):
            return frozenset().union(*(openings(option, then) for option in options))
        case Concatenation(parts):
            for part in reversed(parts):
                then = openings(part, then)
            return then
        case Repetition(item, least, _, separator):
            first = openings(item, openings(separator, then) | then)
            return first if least else first | then
    return frozenset({""})


def risky_ends(excludes: tuple[str, ...], following: Openings) -> frozenset[str]:
    """The prefixes of excluded strings that the following text could complete."""
    return frozenset(
        excluded[:cut]
        for excluded in excludes
        for cut in range(1, len(excluded))
        if any(
            opening is not None and (excluded.startswith(opening, cut) or opening.startswith(excluded[cut:]))
            for opening in following
        )
    )


@lru_cache(maxsize=64)
def text_without(excludes: tuple[str, ...], ends: frozenset[str]) -> Dfa:
    """The texts that hold none of `excludes` and finish with none of `ends`, which are prefixes of them.

    As in the Aho-Corasick automaton, a state is the longest prefix of an excluded string just read.
    """
    continuations: dict[str, set[str]] = {"": set()}
    for excluded in excludes:
        for cut, character in enumerate(excluded):
            continuations.setdefault(excluded[:cut], set()).add(character)

    def edges_of(state: str) -> Iterator[tuple[CharSet, str]]:
        targets: dict[str, str] = {}
        for suffix in (state[cut:] for cut in range(len(state) + 1)):
            for character in sorted(continuations.get(suffix, ())):
                targets.setdefault(character, suffix + character)
        yield ~CharSet.of(targets), ""
        yield from ((CharSet.of(c), target) for c, target in targets.items() if not target.endswith(excludes))

    unwanted = tuple(ends)
    return explore("", edges_of, lambda state: not state.endswith(unwanted), max_states=len(continuations))
