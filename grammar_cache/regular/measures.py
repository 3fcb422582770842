"""What a pattern's syntax alone tells about its matches."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from grammar_cache.regular.dfa import MAX_STATES
from grammar_cache.regular.syntax import Concat, Either, Group, Look, Loop, Pattern


def parts_of(pattern: Pattern) -> Iterator[Pattern]:
    yield pattern
    match pattern:
        case Concat(parts) | Either(parts):
            yield from chain.from_iterable(map(parts_of, parts))
        case Group(body) | Loop(body) | Look(body):
            yield from parts_of(body)


def widths(pattern: Pattern) -> tuple[int, float]:
    """The fewest and the most characters in a match."""
    match pattern:
        case Concat(parts):
            each = list(map(widths, parts))
            return sum(least for least, _ in each), sum(most for _, most in each)
        case Either(options):
            each = list(map(widths, options))
            return min(least for least, _ in each), max(most for _, most in each)
        case Group(body):
            return widths(body)
        case Loop(body, fewest, rounds):
            least, most = widths(body)
            return least * fewest, most and (math.inf if rounds is None else rounds and rounds * most)
        case Look():
            return 0, 0
    return 1, 1


def outward_lookbehinds(pattern: Pattern, room: int = 0) -> Iterator[Pattern]:
    """The bodies of the lookbehinds that may see further than `room` characters before `pattern`."""
    match pattern:
        case Concat(parts):
            for part in parts:
                yield from outward_lookbehinds(part, room)
                room += widths(part)[0]
        case Either(options):
            for option in options:
                yield from outward_lookbehinds(option, room)
        case Group(body) | Loop(body) | Look(body, ahead=True):
            yield from outward_lookbehinds(body, room)
        case Look(body) if widths(body)[1] > room or any(isinstance(part, Look) for part in parts_of(body)):
            yield body


def without_its_count(pattern: Pattern) -> Pattern | None:
    """Removes the one count of a pattern like `"[^"]{1,9000}"`, which a bound on the length can enforce.

    None if the pattern has no such count.
    """
    match pattern:
        case Loop(body) if widths(body) == (1, 1):
            return replace(pattern, min=0, max=None)
        case Group(body):
            return without_its_count(body)
        case Concat(parts):
            each = enumerate(map(widths, parts))
            varying = [at for at, (least, most) in each if least != most or most > MAX_STATES]
            if len(varying) == 1 and (freed := without_its_count(parts[at := varying[0]])):
                return Concat((*parts[:at], freed, *parts[at + 1 :]))
    return None
