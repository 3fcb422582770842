"""Cuts documents into the windows that a model reads one at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from deployments.documents.pages import Document, Page
from deployments.sources.passages import PageOf, Passage

OVERLAP = 1 / 6
"""The share of a window that its neighbour repeats. A record up to that long is whole in one of the two."""
ROW_WEIGHT = 4
"""A table row counts this many times its length, since a model that is shown many rows skips some."""

_CELL_BREAK = re.compile(r"\s*[|\t]\s*| {2,}")
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_DIGIT = re.compile(r"\d")
_LINES_BETWEEN_ROWS = 8
"""A table continues across up to this many other lines, such as a footer and the next page's heading."""


class Line(NamedTuple):
    page: PageOf
    start: int
    end: int
    header: str = ""
    """For a table's row, the line that names its columns."""
    is_row: bool = False
    is_header: bool = False

    def holds(self, document_index: int, page_number: int, offset: int) -> bool:
        is_on_its_page = (document_index, page_number) == (self.page.document_index, self.page.number)
        return is_on_its_page and self.start <= offset < self.end

    @property
    def text(self) -> str:
        return page_at(self.page).text[self.start : self.end]

    @property
    def cells(self) -> int:
        """The number of non-empty cells."""
        return sum(map(bool, _CELL_BREAK.split(self.text)))

    @property
    def size(self) -> int:
        return (self.end - self.start + 1) * (ROW_WEIGHT if self.is_row else 1)


@dataclass(frozen=True)
class Window:
    lines: Sequence[Line]
    """A page that is an image is one empty line, in a window of its own."""

    @property
    def passages(self) -> list[Passage]:
        runs: list[Line] = []
        for line in self.lines:
            last = runs[-1] if runs and runs[-1].page == line.page else None
            if last and not page_at(line.page).text[last.end : line.start].strip():
                runs[-1] = last._replace(end=line.end)
            else:
                runs.append(line)
        return [Passage(None, "user", run.text, run.start, run.page) for run in runs]

    @property
    def text(self) -> str:
        """The window's text. A table that began in an earlier window gets its header again."""
        lead = self.lines[: _LINES_BETWEEN_ROWS + 1]
        header = next((line.header for line in lead if line.is_row), "")
        return "\n".join(filter(None, [header, *(passage.text for passage in self.passages)]))

    @property
    def scan(self) -> Page | None:
        return page if (page := page_at(self.lines[0].page)).image else None

    def halves(self) -> list["Window"]:
        """Splits the window in two. A window of one line stays whole."""
        return list(_cut(self.lines, int(sum(line.size for line in self.lines) * (1 + 2 * OVERLAP) / 2)))


def page_at(page: PageOf) -> Page:
    return page.document.pages[page.number - 1]


def windows_of(documents: Iterable[Document], size: int) -> Iterator[Window]:
    """`size` is in characters. A window may cross pages, but not documents."""
    for index, document in enumerate(documents):
        lines = _with_headers(_lines(document, index, longest=int(size * OVERLAP)))
        for is_scan, group in groupby(lines, lambda line: bool(page_at(line.page).image)):
            run = list(group)
            yield from (Window([line]) for line in run) if is_scan else _cut(run, size)


def _lines(document: Document, index: int, longest: int) -> Iterator[Line]:
    """A line of prose that is longer than the overlap is broken at spaces. A table row stays whole."""
    piece = re.compile(rf"\S(?:.{{0,{longest}}}(?<=\S)(?!\S)|\S{{0,{longest}}})")
    for number, page in enumerate(document.pages, 1):
        place = PageOf(document, index, number)
        if page.image:
            yield Line(place, 0, 0)
        for line in re.finditer(r"\S.*", page.text):
            if len(line[0]) <= longest / OVERLAP and len(_CELL_BREAK.findall(line[0].rstrip())) >= 2:
                yield Line(place, *line.span(), is_row=True)
            else:
                yield from (Line(place, *each.span()) for each in piece.finditer(page.text, *line.span()))


def _with_headers(lines: Iterable[Line]) -> Iterator[Line]:
    """Gives each table row its header: a row with no numeric cell that does not continue a table."""
    header, since_row, last_row = "", _LINES_BETWEEN_ROWS, None
    for line in lines:
        if line.is_row:
            may_start_table = since_row or (last_row and _is_table_break(last_row, line))
            is_header = may_start_table and not any(map(_NUMBER.fullmatch, _CELL_BREAK.split(line.text)))
            if is_header or since_row > _LINES_BETWEEN_ROWS:
                header = line.text if is_header else ""
            line = last_row = line._replace(is_header=True) if is_header else line._replace(header=header)
        since_row = 0 if line.is_row else since_row + 1
        yield line


def _is_table_break(upper: Line, lower: Line) -> bool:
    """Whether `lower` starts a table directly below another.

    A blank line alone is no proof, since the rows of one table may be set wide apart.
    """
    between = page_at(lower.page).text[upper.end : lower.start]
    has_blank_line = upper.page == lower.page and between.count("\n") > 1
    return has_blank_line and bool(_DIGIT.search(upper.text)) and not _DIGIT.search(lower.text)


def _cut(lines: Sequence[Line], size: int) -> Iterator[Window]:
    first = 0
    while True:
        stop, taken = first + 1, lines[first].size
        while stop < len(lines) and taken + lines[stop].size <= size:
            stop, taken = stop + 1, taken + lines[stop].size
        yield Window(lines[first:stop])
        if stop == len(lines):
            return
        start, shared = stop, 0
        # No overlap is needed between two table rows, since a cut there splits no record.
        while start > first + 1 and not (lines[start - 1].is_row and lines[start].is_row):
            if (shared := shared + lines[start - 1].size) > size * OVERLAP + 2:
                break
            start -= 1
        first = start
