"""Samples texts from regular languages. A `variety` of 0 gives a shortest text."""

from functools import lru_cache
from random import Random

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa, distances_to
from grammar_cache.regular.syntax import Backreference, Concat, Either, Group, Look, Loop, Pattern

MAX_LENGTH = 100_000

_PUNCTUATION_VARIETY = 8
"""From this `variety` on, texts have punctuation too."""
_READABLE = CharSet.from_ranges([(ord("a"), ord("z")), (ord("A"), ord("Z")), (ord("0"), ord("9"))])
_PRINTABLE = CharSet.between(0x20, 0x7E)


class NoTextError(Exception):
    pass


def _character(members: CharSet, random: Random, variety: int) -> str:
    if variety < _PUNCTUATION_VARIETY or random.random() < 0.75:
        members = members & _READABLE or members
    members = members & _PRINTABLE or members
    if not members:
        raise NoTextError
    return chr(random.randint(*random.choice(list(members.ranges()))))


def text_of_dfa(
    dfa: Dfa, least: int, most: int | None, alphabet: CharSet, random: Random, variety: int
) -> str:
    distance = _distances(dfa)
    wanted = least + random.randint(0, min(variety, 2 + variety // 16))
    if dfa.is_empty or wanted > MAX_LENGTH:
        raise NoTextError
    text: list[str] = []
    state = 0
    while len(text) < wanted or state not in dfa.accepting:
        edges = [edge for edge in dfa.edges[state] if most is None or len(text) + distance[edge[1]] < most]
        if len(text) + distance[state] >= wanted:
            edges = [edge for edge in edges if distance[edge[1]] < distance[state]]
        elif onward := [edge for edge in edges if dfa.edges[edge[1]]]:
            edges = onward
        if not edges:
            break
        members, state = random.choice(edges if variety >= _PUNCTUATION_VARIETY else _plainest(edges))
        text.append(_character(members & alphabet, random, variety))
    if len(text) < least or state not in dfa.accepting:
        raise NoTextError
    return "".join(text)


def _plainest(edges: list[tuple[CharSet, int]]) -> list[tuple[CharSet, int]]:
    return [edge for edge in edges if edge[0] & _PRINTABLE] or edges


@lru_cache(maxsize=64)
def _distances(dfa: Dfa) -> dict[int, int]:
    return distances_to(dfa.accepting, [[target for _, target in edges] for edges in dfa.edges])


def text_of_pattern(pattern: Pattern, alphabet: CharSet, random: Random, variety: int, least: int) -> str:
    """A guess for a pattern that has no DFA. It ignores lookarounds, and may be shorter than `least`."""
    captured: dict[int, str] = {}
    draws_left, missing = MAX_LENGTH, least

    def draw(part: Pattern) -> str:
        nonlocal draws_left, missing
        draws_left -= 1
        if draws_left < 0 or least > MAX_LENGTH:
            raise NoTextError
        match part:
            case CharSet():
                missing -= 1
                return _character(part & alphabet, random, variety)
            case Concat(parts):
                return "".join(map(draw, parts))
            case Either(options):
                return draw(random.choice(options))
            case Loop(body, fewest, most):
                count = fewest + random.choice((random.randint(0, min(variety, 8)), max(missing, 0)))
                return "".join(draw(body) for _ in range(count if most is None else min(count, most)))
            case Group(body, number):
                captured[number] = draw(body)
                return captured[number]
            case Backreference(number):
                draws_left -= len(captured.get(number, ""))
                return captured.get(number, "")
            case Look():
                return ""

    return draw(pattern)
