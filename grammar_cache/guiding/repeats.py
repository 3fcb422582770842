"""Finds repetition in a growing list of pieces: the items of an array, or the words of a string.

Most loops count, as in "J44.11", "J44.12", so pieces are alike if only their numbers differ, by steady steps.
"""

import re
from collections.abc import Iterator
from operator import sub
from typing import NamedTuple

_NUMBER = re.compile(r"[0-9]{1,18}")


class Piece(NamedTuple):
    start: int
    stop: int
    pattern: str
    """The piece's text, with each number replaced by 0."""
    numbers: tuple[int, ...]
    runs: dict[int, int]
    """For each period, how many consecutive pieces up to this one match the piece one period earlier."""


class Run(NamedTuple):
    period: int
    first: int
    """The index of the first piece that repeats an earlier one."""


class Repeats:
    def __init__(self, max_period: int) -> None:
        self.pieces: list[Piece] = []
        self._max_period = max_period

    def add(self, text: str, start: int) -> None:
        pattern, numbers = _pattern(text), tuple(map(int, _NUMBER.findall(text)))
        pieces, runs = self.pieces, {}
        for period, earlier in self._recent():
            if earlier.pattern == pattern:
                runs[period] = run = pieces[-1].runs.get(period, 0) + 1
                if run > period and _steps(numbers, earlier) != _steps(earlier.numbers, pieces[-2 * period]):
                    runs[period] = period
        pieces.append(Piece(start, start + len(text), pattern, numbers, runs))

    def rewind(self, offset: int) -> None:
        """Drops each piece that depends on the text from `offset` on."""
        while self.pieces and self.pieces[-1].stop >= offset:
            self.pieces.pop()

    def runs(self, unfinished: str) -> list[Run]:
        """The runs that the `unfinished` piece may continue or begin, the shortest period first."""
        pieces, begun = self.pieces, _pattern(unfinished)
        runs, recent = pieces[-1].runs if pieces else {}, self._recent()
        return [
            Run(n, len(pieces) - runs.get(n, 0)) for n, piece in recent if piece.pattern.startswith(begun)
        ]

    def counters(self, run: Run) -> list[tuple[int, int]]:
        """The numbers that change from round to round, each as its first value and its step."""
        rounds = zip(
            self.pieces[run.first - run.period : run.first],
            self.pieces[run.first : run.first + run.period],
            strict=False,
        )
        pairs = (pair for one, other in rounds for pair in zip(one.numbers, other.numbers, strict=True))
        return [(first, second - first) for first, second in pairs if first != second]

    def _recent(self) -> Iterator[tuple[int, Piece]]:
        """The recent pieces, latest first, each with its distance from the end."""
        return enumerate(self.pieces[: -self._max_period - 1 : -1], start=1)


def _pattern(text: str) -> str:
    return _NUMBER.sub("0", text.strip())


def _steps(numbers: tuple[int, ...], earlier: Piece) -> list[int]:
    return list(map(sub, numbers, earlier.numbers))
