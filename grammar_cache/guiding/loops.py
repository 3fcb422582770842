"""Closes a string or an array in which the model is looping, so that it can write the fields after it.

Text that may be the start of a loop is held back from the stream, so the repeats can be dropped.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from grammar_cache.grammar.nodes import Repeat
from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.json_text import Separator
from grammar_cache.guiding.policies import Rewrite
from grammar_cache.guiding.repeats import Repeats, Run
from grammar_cache.guiding.state import AnswerState, Prefix
from grammar_cache.regular.charset import CharSet

RUNAWAY = ((5, 16), (3, 24), (2, 48))
"""Pairs of (rounds, tokens). Repetition beyond what the prompt asks for is a loop once it reaches a pair."""
RUNAWAY_COUNTING = ((5, 40), (4, 72))
"""The limits for a series that counts. They are higher, since real data counts more often than it repeats."""
FEW_ITEMS = 32
"""A `maxItems` up to this ends a loop soon enough by itself."""
MAX_HELD = 96
"""In tokens. The rows of a table may look like a loop for long, and must still be streamed."""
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
    cleared: int = 0
    """How many of the pieces are known not to be a loop."""

    def first_suspect(self, run: Run) -> int:
        return max(run.first, self.cleared)

    def offset_of(self, index: int) -> int:
        """The offset at which piece `index - 1` stops."""
        return self.repeats.pieces[index - 1].stop if index else self.start + 1


class LoopBreaker:
    def __init__(self, state: AnswerState, budget: Budget, expected_repeats: ExpectedRepeats) -> None:
        self._state = state
        self._budget = budget
        self._expected_repeats = expected_repeats
        self._text = ""
        self._dropped = 0
        self._watched: dict[int, _Watched] = {}
        self.hold: int | None = None
        """The answer length from which tokens may still be taken back, so must not be streamed."""

    def rewind(self) -> None:
        """Catches up with the state after it has been rewound."""
        length = self._state.cursor.position.length
        self._text = self._text[:length]
        self._watched = {start: each for start, each in self._watched.items() if start < length}
        for watched in self._watched.values():
            watched.repeats.rewind(length)
            watched.cleared = min(watched.cleared, len(watched.repeats.pieces))

    def review(self, prefix: Prefix) -> Rewrite | None:
        """Reads the token about to be taken. If it confirms a loop, returns the rewrite that closes it."""
        text, self._text = self._text, ""  # with one reference, CPython appends in place
        text += prefix.cursor.position.text_from(len(text))
        self._text = text
        self.hold = None
        for watched, unfinished in self._read(prefix):
            for run in watched.repeats.runs(unfinished):
                if self._is_loop(watched, run):
                    if cut := self._cut(watched, run):
                        self.hold = cut.length
                        return cut
                    watched.cleared = len(watched.repeats.pieces)
                length = self._state.length_within(watched.offset_of(watched.first_suspect(run)))
                length = max(length, len(self._state) - MAX_HELD)
                self.hold = length if self.hold is None else min(self.hold, length)
        return None

    def _read(self, prefix: Prefix) -> Iterator[tuple[_Watched, str]]:
        """Updates the open arrays and string. Yields each with the text of its unfinished piece."""
        json, known = prefix.json, self._watched
        open_now = []
        for bracket, latest in zip(json.brackets, json.separators, strict=True) if json else ():
            if bracket == "[":
                start = latest.bracket_offset
                array = known.get(start) or _Watched(start, "]", Repeats(MAX_PERIOD_ITEMS))
                for start, stop in _items_after(len(array.repeats.pieces), latest):
                    array.repeats.add(self._text[start:stop], start)
                open_now.append((array, latest.offset + 1))
        if opened := self._open_string(prefix):
            string = known.get(opened[0]) or _Watched(*opened, Repeats(MAX_PERIOD_WORDS))
            for word in list(_WORD.finditer(self._text, string.offset_of(len(string.repeats.pieces))))[:-1]:
                string.repeats.add(word[0], word.start())
            open_now.append((string, string.offset_of(len(string.repeats.pieces))))
        self._watched = {watched.start: watched for watched, _ in open_now}
        return ((watched, self._text[start:]) for watched, start in open_now if watched.repeats.pieces)

    def _open_string(self, prefix: Prefix) -> tuple[int, str] | None:
        """The offset of the open string's opening quote or marker (its last character), and its closer."""
        if json := prefix.json:
            return (json.word_start, '"') if json.word.startswith('"') and not json.wants_key else None
        string = prefix.cursor.open_string() if self._state.notation_at(prefix.cursor) else None
        return string and (string[0] - 1, string[1])

    def _is_loop(self, watched: _Watched, run: Run) -> bool:
        first = watched.first_suspect(run)
        if (rounds := (len(watched.repeats.pieces) - first) // run.period) < 2:
            return False
        tokens = self._tokens_since(watched.offset_of(first))
        limits = RUNAWAY_COUNTING if watched.repeats.counters(run) else RUNAWAY
        return any(rounds >= least and tokens >= spent for least, spent in limits)

    def _cut(self, watched: _Watched, run: Run) -> Rewrite | None:
        """The rewrite that ends the loop, or None if the prompt or the schema asks for the repeats."""
        count, start = len(watched.repeats.pieces), watched.offset_of(run.first)
        tokens_per_round = self._tokens_since(start) * run.period / (count - run.first)
        rounds = self._expected_repeats.rounds(tokens_per_round, watched.repeats.counters(run))
        kept = max(run.first + (rounds - 1) * run.period, watched.cleared)
        if kept >= count or self._expected_repeats.holds(self._text[start:]) or self._has_few_items(watched):
            return None
        # Dropped tokens are refunded to the budget. Cap that, or a model that loops in every value never
        # ends.
        if 2 * self._dropped > self._expected_repeats.max_tokens:
            kept = count
        return self._closing(watched, range(kept, count + 1))

    def _closing(self, watched: _Watched, sizes: range) -> Rewrite | None:
        """Closes `watched` after the fewest pieces in `sizes` that take back no delivered text."""
        state = self._state
        for offset in map(watched.offset_of, sizes):
            if (length := state.length_within(offset)) >= state.certain:
                cursor = state.prefixes[length].cursor
                closing = (self._text[cursor.position.length : offset] + watched.closer).encode()
                if not cursor.after(closing).alive:
                    return None
                self._dropped += len(state) - length
                return Rewrite(length, self._budget.spelled(closing), "closed_early")
        return None

    def _has_few_items(self, watched: _Watched) -> bool:
        """Whether `watched` has a small `maxItems`, which shows as a short `Repeat` of comma and item."""
        offset = watched.offset_of(len(watched.repeats.pieces))
        cursor = self._state.prefixes[self._state.length_within(offset)].cursor
        grammar, last_piece = cursor.parser.grammar, self._text[cursor.position.length : offset]
        nodes = (
            grammar.nodes[node_id] for node_id, _, _ in cursor.after(last_piece.encode()).position.threads
        )
        few = (node for node in nodes if isinstance(node, Repeat) and (node.max or FEW_ITEMS) < FEW_ITEMS)
        return any(grammar.first[node.item] == CharSet.of(",") for node in few)

    def _tokens_since(self, offset: int) -> int:
        return len(self._state) - self._state.length_within(offset)


def _items_after(known: int, latest: Separator) -> list[tuple[int, int]]:
    """The span of each complete item after the first `known`."""
    spans = []
    while latest.before and latest.commas > known:
        spans.append((latest.before.offset + 1, latest.offset))
        latest = latest.before
    return spans[::-1]
