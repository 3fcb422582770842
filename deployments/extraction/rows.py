"""Matches, deduplicates and judges the rows of a list, by where their values stand in the document."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low

from deployments.extraction.extracted import Extracted, Place, place_of
from deployments.extraction.outline import ArrayNode, Node, ObjectNode
from deployments.extraction.windows import Line, Window
from grammar_cache.errors import join_pointer

_MIN_COPIED_SHARE = 0.6
"""A column with a source in this share of its rows counts as copied from the document, not computed."""
_MIN_GROUNDED_SHARE = 0.25
"""If this share of the rows have several sources, only those rows decide which columns are copied."""


def joined(readings: Sequence[Extracted]) -> list[Extracted]:
    """The rows of all readings, in the document's order.

    Two rows are one if half their values share places.
    """
    rows: list[tuple[Extracted, set[Place]]] = []
    owners: dict[Place, int] = {}
    for reading in readings:
        own = [row for row in items_of(reading) if row.is_model_written and not is_ungrounded_reread(row)]
        known = dict[Place, int]()
        for row, places in zip(own, _own_places(own), strict=True):
            shared = Counter(owners[place] for place in places if place in owners)
            same = (i for i, count in shared.most_common() if 2 * count >= min(len(places), len(rows[i][1])))
            if (index := next(same, len(rows))) == len(rows):
                rows.append((row, places))
            elif _sourced(row) >= _sourced(rows[index][0]):
                rows[index] = row, places
            known |= dict.fromkeys(places, index)
        owners |= known
    # A row with no place of its own sorts just after the row before it.
    anchors, anchor = [], (0, 0, 0)
    for _, places in rows:
        anchors.append(anchor := median_low(places) if places else anchor)
    return [row for _, (row, _) in sorted(zip(anchors, rows, strict=True), key=lambda pair: pair[0])]


def invented(rows: Sequence[Extracted]) -> list[bool]:
    """For each row: whether most of its values lack a source in the columns that the other rows copy."""
    sourced = [{each["pointer"] for each in row.fields if "source" in each} for row in rows]
    # Prefer well-sourced rows: rows invented for pages that have none may outnumber the real ones.
    grounded = [each for each in sourced if len(each) > 1]
    grounded = grounded if len(grounded) >= _MIN_GROUNDED_SHARE * len(rows) else sourced
    uses = Counter(pointer for each in grounded for pointer in each)
    copied = {pointer for pointer, count in uses.items() if count >= _MIN_COPIED_SHARE * len(grounded)}
    stated = (copied & _stated(row) for row in rows)
    return [len(own - found) > max(len(own & found), 1) for own, found in zip(stated, sourced, strict=True)]


def echoed(rows: Sequence[Extracted]) -> list[bool]:
    """For each row: whether all that it copies from a table is already in better rows.

    A model that has run out of rows repeats the last one, or mixes the cells of several. In prose one name
    may rightly appear in many rows, so there only an exact repeat counts.
    """
    places = [set(filter(None, map(place_of, row.fields))) for row in rows]
    lines = [
        {next((line for line in row.table_rows if line.holds(*place)), None) for place in own}
        for row, own in zip(rows, places, strict=True)
    ]
    echoes, taken, seen = [False] * len(rows), set[Place](), set[object]()
    for at in sorted(range(len(rows)), key=lambda at: (len(lines[at]), -len(places[at]))):
        copy = rows[at].identity, frozenset(places[at])
        echoes[at] = len(places[at]) > 1 and (copy in seen or (None not in lines[at] and places[at] <= taken))
        taken |= places[at]
        seen.add(copy)
    return echoes


def doubtful_lines(window: Window, root: Node, found: Extracted) -> list[Line]:
    """The window's table rows that no item has copied cleanly. Empty if no row at all was copied cleanly."""
    lines = [line for line in window.lines if line.is_row and not line.is_header]
    items = [item for table in _tables(root, found) for item in items_of(table)]
    places = [list(filter(None, map(place_of, item.fields))) for item in items]
    fullest = max(map(len, places), default=0)
    clean = {
        line
        for line in lines
        for own in places
        if len(own) == fullest > 1 and all(line.holds(*place) for place in own)
    }
    # A line with fewer cells than an item has values is a heading or a total.
    return [line for line in lines if line not in clean and line.cells >= fullest] if clean else []


def _tables(part: Node, found: Extracted) -> Iterator[Extracted]:
    if isinstance(part, ObjectNode):
        for key, inner in part.parts.items():
            yield from _tables(inner, found.at(key))
    elif isinstance(part, ArrayNode) and part.is_table:
        yield found


def items_of(found: Extracted) -> list[Extracted]:
    return [found.at(index) for index in range(len(found.value))]


def is_ungrounded_reread(row: Extracted) -> bool:
    """A line that is re-read alone may belong to another table, and a model then makes a row up for it."""
    return row.round == "row" and _sourced(row) < 2


def _stated(row: Extracted) -> set[str]:
    cells = row.value if isinstance(row.value, dict) else {}
    return {join_pointer("", key) for key, value in cells.items() if value not in (None, "")}


def _sourced(row: Extracted) -> int:
    return sum(place_of(each) is not None for each in row.fields)


def _own_places(rows: Sequence[Extracted]) -> list[set[Place]]:
    """Each row's places, without those that several rows share, such as a currency in the table's header."""
    places = [set(filter(None, map(place_of, row.fields))) for row in rows]
    uses = Counter(place for each in places for place in each)
    return [{place for place in each if uses[place] == 1} for each in places]
