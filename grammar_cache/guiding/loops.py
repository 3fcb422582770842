"""Leaves a string or an array in which the model has run away, so that it can write the fields after it.

Text that may be the start of a loop is held back from the stream, so the repeats can be dropped.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.called_for import CalledFor
from grammar_cache.guiding.json_text import JsonText
from grammar_cache.guiding.policies import Rewrite
from grammar_cache.guiding.repeats import Repeats, Run
from grammar_cache.guiding.state import AnswerState, Prefix

RUNAWAY = ((5, 16), (3, 24), (2, 36))
"""A loop has gone round that many more times than is called for, and has spent that many tokens on it."""
MAX_PERIOD_ITEMS = 8
MAX_PERIOD_WORDS = 64

# A long word or number is cut into pieces, so that "hahaha" and "000" repeat too.
_WORD = re.compile(r" {0,4}(?:[0-9]{1,6}|[^\W\d]{1,12}|\\u.{0,4}|\\.?|.)", re.DOTALL)


@dataclass
class _Watched:
    """An open array or string."""

    start: int
    closer: str
    repeats: Repeats
    excused: int = 0
    """How many of the pieces have been found to be no loop."""

    def offset_of(self, index: int) -> int:
        """Where the piece before that one stops."""
        return self.repeats.pieces[index - 1].stop if index else self.start + 1


class LoopBreaker:
    def __init__(self, state: AnswerState, budget: Budget, called_for: CalledFor) -> None:
        self._state = state
        self._budget = budget
        self._called_for = called_for
        self._text = ""
        self._watched: dict[int, _Watched] = {}
        self.hold: int | None = None
        """From which length on the tokens may yet be taken back."""

    def rewind(self) -> None:
        """Follows the state, which has lost tokens."""
        length = self._state.cursor.position.length
        self._text = self._text[:length]
        self._watched = {start: each for start, each in self._watched.items() if start < length}
        for watched in self._watched.values():
            watched.repeats.rewind(length)
            watched.excused = min(watched.excused, len(watched.repeats.pieces))

    def review(self, prefix: Prefix) -> Rewrite | None:
        """Reads the token that is about to be taken. Returns the way out, if it confirms a loop."""
        self._text += prefix.cursor.position.text_from(len(self._text))
        self.hold = None
        for watched, unfinished in self._read(prefix.json):
            for run in watched.repeats.runs(unfinished):
                first = max(run.first, watched.excused)
                if self._has_run_away(watched, run, first):
                    if way_out := self._way_out(watched, run):
                        self.hold = way_out.length
                        return way_out
                    first = max(run.first, watched.excused)
                length = self._state.length_within(watched.offset_of(first))
                self.hold = length if self.hold is None else min(self.hold, length)
        return None

    def _read(self, json: JsonText | None) -> Iterator[tuple[_Watched, str]]:
        """Brings the open arrays and string up to date. Yields each with the text of its piece in hand."""
        known, self._watched = self._watched, {}
        open_now = []
        for bracket, offsets in zip(json.brackets, json.separators, strict=True) if json else ():
            if bracket == "[":
                array = known.get(offsets[0]) or _Watched(offsets[0], "]", Repeats(MAX_PERIOD_ITEMS))
                for index in range(len(array.repeats.pieces), len(offsets) - 1):
                    array.repeats.add(self._text[offsets[index] + 1 : offsets[index + 1]], offsets[index] + 1)
                open_now.append((array, offsets[-1] + 1))
        if json and json.word.startswith('"') and not json.wants_key:
            string = known.get(json.word_start) or _Watched(json.word_start, '"', Repeats(MAX_PERIOD_WORDS))
            for word in list(_WORD.finditer(self._text, string.offset_of(len(string.repeats.pieces))))[:-1]:
                string.repeats.add(word[0], word.start())
            open_now.append((string, string.offset_of(len(string.repeats.pieces))))
        self._watched = {watched.start: watched for watched, _ in open_now}
        return ((watched, self._text[start:]) for watched, start in open_now if watched.repeats.pieces)

    def _has_run_away(self, watched: _Watched, run: Run, first: int) -> bool:
        rounds = (len(watched.repeats.pieces) - first) // run.period
        tokens = self._tokens_since(watched.offset_of(first)) if rounds else 0
        return any(rounds >= least and tokens >= spent for least, spent in RUNAWAY)

    def _way_out(self, watched: _Watched, run: Run) -> Rewrite | None:
        """None if the prompt or the schema calls for the repeats, which are then excused."""
        state, count = self._state, len(watched.repeats.pieces)
        start = watched.offset_of(run.first)
        wanted = self._called_for.rounds(self._tokens_since(start) * run.period / (count - run.first))
        first = max(run.first + (wanted - 1) * run.period, watched.excused)
        if first < count and not self._called_for.holds(self._text[start:]):
            cuts = (watched.offset_of(index) for index in range(first, count + 1))
            cut = next((cut for cut in cuts if state.length_within(cut) >= state.certain), len(self._text))
            cursor = state.prefixes[length := state.length_within(cut)].cursor
            rest = (self._text[cursor.position.length : cut] + watched.closer).encode()
            if cut < len(self._text) and cursor.after(rest).alive:
                return Rewrite(length, self._budget.spelled(rest), "closed_early")
        watched.excused = count
        return None

    def _tokens_since(self, offset: int) -> int:
        return len(self._state) - self._state.length_within(offset)
