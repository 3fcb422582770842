"""Finds the tables in a block: neighbouring lines whose runs of words stand in common columns."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from deployments.documents.layout.lines import PAUSES, Line, Rules, span
from deployments.documents.layout.rows import TableLine, joined_rows
from deployments.documents.layout.words import Cell, Row

_LIST_MARKER = re.compile(
    r"[^\w\s]|\[x\]|\[\]|\(?(\d{1,3}|[a-zA-Z]|[ivxIVX]{1,5})[.)]|\d{1,2}(\.\d{1,2})+\.?"
)
# Measured in text heights.
_USUAL_ROW_GAP = 1.5
_WIDEST_ROW_GAP = 3
_TITLE = 1.7
_PARAGRAPH_GAP = 0.5
_ALIGNED_WITHIN = 0.05

Span = tuple[float, float]


def rows_of(lines: list[Line], rules: Rules) -> Iterator[Row]:
    tables = _tables(lines)
    gaps = [lower.gap_to(upper) for upper, lower in pairwise(lines)]
    leading = median(sorted(gaps)[: len(gaps) // 2 + 1]) if gaps else 0
    index = 0
    while index < len(lines):
        line = lines[index]
        if index and gaps[index - 1] > min(leading, 1.5) + _PARAGRAPH_GAP:
            yield []
        if table := tables.get(index):
            yield from joined_rows(table, rules)
        else:
            yield [line.words] if _is_list_item(line) else line.cells
        index += len(table) if table else 1


def _is_list_item(line: Line) -> bool:
    marker = "".join(word.text for word in line.runs[0])
    return bool(_LIST_MARKER.fullmatch(marker)) and len(line.cells) <= 1 + (line.cells[0] == line.runs[0])


def _tables(lines: list[Line]) -> dict[int, list[TableLine]]:
    """Tables by the index of their first line. Each grows from the line that shows the most columns."""
    tables: dict[int, list[TableLine]] = {}
    heights = [max(word.bottom - word.top for word in line.words) for line in lines]
    title_height = _TITLE * median(line.height for line in lines)
    free = {index for index, height in enumerate(heights) if height < title_height}
    for seed in sorted(free, key=lambda index: (-len(lines[index].cells), -len(lines[index].runs), index)):
        if seed not in free or len(lines[seed].runs) < 2 or _is_list_item(lines[seed]):
            continue
        members, columns = _grown(lines, seed, free)
        # Wide spaces in prose may line up by chance, but seldom three times.
        parted = [lines[index] for index, runs in members.items() if not _is_sentences(lines[index], runs)]
        if len(parted) + max((len(line.cells) for line in parted), default=0) > 3:
            indices = sorted(members)
            rows = _without_split_columns([_in_columns(members[index], columns) for index in indices])
            tables[indices[0]] = [TableLine(lines[i], row) for i, row in zip(indices, rows, strict=True)]
            free -= members.keys()
    return tables


def _is_sentences(line: Line, runs: list[Cell]) -> bool:
    return len(line.cells) == 1 and all(run[-1].text.endswith(PAUSES) for run in runs[:-1])


def _grown(lines: list[Line], seed: int, free: set[int]) -> tuple[dict[int, list[Cell]], list[Span]]:
    """The runs of each line that joins the seed, and the columns that they make."""
    members, columns = {seed: lines[seed].runs}, list(map(span, lines[seed].runs))
    nearest = min(
        (lines[seed].gap_to(lines[each]) for each in (seed - 1, seed + 1) if each in free), default=0
    )
    widest_gap = min(max(_USUAL_ROW_GAP, 2 * nearest), _WIDEST_ROW_GAP)
    for step in (1, -1):
        index = seed + step
        while index in free and (line := lines[index]).gap_to(lines[index - step]) <= widest_gap:
            widest_gap = min(max(widest_gap, 2 * line.gap_to(lines[index - step])), _WIDEST_ROW_GAP)
            runs = _fitted(line, columns)
            neighbours = [lines[each] for each in (index - 1, index + 1) if 0 <= each < len(lines)]
            if not (
                any(_under(run, columns) for run in runs) or (runs and any(map(line.overlaps, neighbours)))
            ):
                break
            members[index], columns = runs, _widened(columns, runs)
            index += step
    return members, columns


def _under(run: Cell, columns: list[Span]) -> list[int]:
    left, right = span(run)
    return [index for index, (start, end) in enumerate(columns) if start <= right and left <= end]


def _fitted(line: Line, columns: list[Span]) -> list[Cell]:
    """The line's runs, or none if one spans two columns or two cells share one."""
    runs = line.runs
    if len(runs) > 1:
        runs = [part for run in runs for part in _cut(run, columns, line.height)]
    places = [_under(run, columns) for run in runs]
    if any(len(place) > 1 for place in places):
        return []
    starts_cell = {id(cell[0]) for cell in line.cells}
    for run, (before, place) in zip(runs[1:], pairwise(places), strict=True):
        if place and place == before and id(run[0]) in starts_cell:
            return []
    return runs


def _cut(run: Cell, columns: list[Span], height: float) -> Iterator[Cell]:
    """Splits a run at column edges, since a full cell may end only one space before the next."""
    start = 0
    if len(under := _under(run, columns)) > 1:
        for index, word in enumerate(run[1:], 1):
            for before, after in pairwise(columns[each] for each in under):
                is_aligned = min(abs(word.left - after[0]), abs(run[-1].right - after[1]))
                is_between = run[index - 1].right < after[0] and before[1] < word.left <= after[1]
                is_first = word.right >= after[0]
                if is_between and is_first and is_aligned <= _ALIGNED_WITHIN * height:
                    yield run[start:index]
                    start = index
    yield run[start:]


def _widened(columns: list[Span], runs: list[Cell]) -> list[Span]:
    merged: list[Span] = []
    for left, right in sorted([*columns, *map(span, runs)]):
        if merged and left <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], right)
        else:
            merged.append((left, right))
    return merged


def _in_columns(runs: list[Cell], columns: list[Span]) -> Row:
    row: Row = [[] for _ in columns]
    for run in runs:
        row[_under(run, columns)[0]] += run
    return row


def _without_split_columns(rows: list[Row]) -> list[Row]:
    """Rejoins a column that looks like two: a left-aligned heading over right-aligned figures."""
    header = next(number for number, row in enumerate(rows) if sum(map(bool, row)) > 1)
    columns = [list(column) for column in zip(*rows, strict=True)]
    index = 0
    while index < len(columns) - 1:
        pair = columns[index : index + 2]
        filled = [{number for number, cell in enumerate(column) if cell} for column in pair]
        if {header} in filled and filled[0].isdisjoint(filled[1]):
            columns[index : index + 2] = [[first + second for first, second in zip(*pair, strict=True)]]
        index += 1
    return [list(row) for row in zip(*columns, strict=True)]
