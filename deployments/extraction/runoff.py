"""The runoff: one more window that shows the model rival values together, each in its context.

A window that lacks the right value still gives its best guess, so confidence alone cannot decide between
windows.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from deployments.extraction.extracted import Extracted, Place, place_of
from deployments.extraction.merging import ranked_candidates
from deployments.extraction.outline import ArrayNode, Node, ObjectNode
from deployments.extraction.windows import Line, Window

_CONTEXT = 150
"""In characters, before and after a value."""


def runoff_window(
    root: Node, readings: Sequence[Extracted], windows: Sequence[Window], size: int
) -> Window | None:
    """None if no value has a rival. Adds each field's best candidates first, until the window is full."""
    contests = [each for each in _contests(root, readings) if each]
    lines = list(dict.fromkeys(line for window in windows if not window.scan for line in window.lines))
    chosen: dict[int, Line] = {}
    for place in filter(None, chain.from_iterable(zip_longest(*contests))):
        more = chosen | _around(place, lines)
        if sum(line.end - line.start for line in more.values()) > size:
            break
        chosen = more
    return Window([chosen[index] for index in sorted(chosen)]) if chosen else None


def _contests(part: Node, readings: Sequence[Extracted]) -> Iterator[list[Place]]:
    """For each single value and each list with `maxItems`: its candidates' places, if there are too many."""
    if isinstance(part, ObjectNode):
        for key, inner in part.parts.items():
            yield from _contests(inner, [each.at(key) for each in readings])
    elif (most := part.most if isinstance(part, ArrayNode) else 1) is not None:
        places = (
            next(filter(None, map(place_of, each.fields)), None) for each in ranked_candidates(part, readings)
        )
        found = list(filter(None, places))
        yield found if len(found) > most else []


def _around(place: Place, lines: Sequence[Line]) -> dict[int, Line]:
    at = next(index for index, line in enumerate(lines) if line.holds(*place))
    found = {at: lines[at]}
    for step in (-1, 1):
        index, length = at + step, 0
        while length < _CONTEXT and 0 <= index < len(lines):
            found[index] = line = lines[index]
            index, length = index + step, length + line.end - line.start
    return found
