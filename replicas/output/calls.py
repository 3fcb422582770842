"""Splits an answer into content and tool calls at the parser's marks, and detects loops of calls."""

import json
from dataclasses import replace
from itertools import pairwise

from grammar_cache.arguments.reading import JsonReader, Reader
from grammar_cache.grammar.position import Mark
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.loops import MAX_PERIOD_ITEMS
from grammar_cache.guiding.repeats import Repeats, Run
from grammar_cache.notations.tool_calls import Callables
from replicas.events import Arguments, CallStart, ConstraintStatus, Content, Delta

RUNAWAY_ROUNDS = 5
"""A loop is a runaway once it has repeated this many more times than the prompt calls for."""


class CallLoops:
    """Detects a runaway loop of tool calls. The model may repeat a call, but only up to a point."""

    def __init__(self, expected_repeats: ExpectedRepeats) -> None:
        self._expected_repeats = expected_repeats
        self._repeats = Repeats(MAX_PERIOD_ITEMS)
        self._arguments: list[str] = []

    def __len__(self) -> int:
        return len(self._arguments)

    def add(self, name: str, arguments: str) -> None:
        self._arguments.append(json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True))
        self._repeats.add(f"{name} {self._arguments[-1]}", 0)

    @property
    def settled(self) -> int:
        """How many calls precede any exact repeats.

        Repeats are held back, since a client must not run a loop.
        """
        exact = (run.first for run in self._runs() if not self._repeats.counters(run))
        return min(exact, default=len(self))

    def has_run_away(self, tokens_per_call: float) -> bool:
        for run in self._runs():
            rounds = 1 + (len(self) - run.first) // run.period
            if rounds > RUNAWAY_ROUNDS and not self._expected_repeats.holds(
                "".join(self._arguments[run.first :])
            ):
                counters = self._repeats.counters(run)
                if rounds >= RUNAWAY_ROUNDS + self._expected_repeats.rounds(
                    tokens_per_call * run.period, counters
                ):
                    return True
        return False

    def _runs(self) -> list[Run]:
        return [run for run in self._repeats.runs("") if run.first < len(self)]


class CallSplitter:
    """In every method, `text` is the answer so far.

    The call format's own text around the calls is dropped.
    """

    def __init__(
        self, callables: Callables, expected_repeats: ExpectedRepeats | None, holds_open_call: bool
    ) -> None:
        """With `expected_repeats`, loops are cut.

        With `holds_open_call`, a call is released only once it is whole.
        """
        self._callables = callables
        self._loops = CallLoops(expected_repeats) if expected_repeats else None
        self._holds_open_call = holds_open_call
        self._done = 0
        """How much of the text has been split."""
        self._reader: Reader = JsonReader()
        """Converts the latest call's arguments to JSON."""

    def has_run_away(self, text: str, marks: tuple[Mark, ...], tokens: int) -> bool:
        """Whether the calls just completed make a runaway loop.

        `tokens` is the length of `text` in tokens.
        """
        if (loops := self._loops) is None or len(marks) < 2 * len(loops) + 2:
            return False
        known = len(loops)
        for call in self._callables.whole_calls(text, reached_marks(marks, text)[2 * known :]):
            loops.add(*call)
        return len(loops) > known and loops.has_run_away(tokens / len(loops))

    def settled_length(self, text: str, marks: tuple[Mark, ...]) -> int:
        """The length that is safe to send: the text without a tail that may start a call, or be dropped."""
        if not (marks := reached_marks(marks, text)):
            return self._before_any_head(text)
        calls, is_open = divmod(len(marks), 2)
        if self._loops is not None and self._loops.settled < calls:
            calls = self._loops.settled
        elif not (is_open and (self._holds_open_call or self._may_repeat(marks))):
            return len(text)
        return marks[2 * calls - 1].offset if calls else self._content_end(text, marks, is_cut=True)

    def _may_repeat(self, marks: tuple[Mark, ...]) -> bool:
        return self._loops is not None and any(mark.label == marks[-1].label for mark in marks[:-1])

    def split(
        self, piece: Content, text: str, marks: tuple[Mark, ...], status: ConstraintStatus | None
    ) -> list[Delta]:
        """Splits the next chunk into events. The last event carries all of the chunk's tokens."""
        start, stop = self._done, self._done + len(piece.text)
        marks = reached_marks(marks, text)
        # An answer that was closed early is whole, unless its free text stopped inside the start of a call.
        is_cut = status == "truncated" or (status == "closed_early" and self._callables.follow_text)
        content_start = max(start, len(self._callables.format.before_answer))
        content_end = min(stop, self._content_end(text, marks, is_cut))
        self._done = stop
        parts: list[Delta] = [Content(piece.choice, text[content_start:content_end])]
        for (name, opens), (_, closes) in pairwise((*marks, Mark(None, stop))):
            if name and start <= opens < stop:
                parts.append(CallStart(piece.choice, name))
                self._reader = self._callables.signatures[name].new_reader()
            if name and (arguments := text[max(start, opens) : min(stop, closes)]):
                parts.append(Arguments(piece.choice, self._reader.feed(arguments)))
        *earlier, last = [part for part in parts if part.text] or parts[:1]
        return [*earlier, replace(last, token_ids=piece.token_ids, logprobs=piece.logprobs)]

    def _before_any_head(self, text: str) -> int:
        for start in range(self._done, len(text) if self._callables.follow_text else 1):
            tail = text[start:].lstrip()
            if tail.startswith(heads := self._callables.heads) or any(
                head.startswith(tail) for head in heads
            ):
                return start
        return len(text)

    def _content_end(self, text: str, marks: tuple[Mark, ...], is_cut: bool) -> int:
        if not marks:
            return self._before_any_head(text) if is_cut else len(text)
        before = text[: marks[0].offset]
        return min(
            len(before[: before.rindex(head)].rstrip()) for head in self._callables.heads if head in before
        )


def reached_marks(marks: tuple[Mark, ...], text: str) -> tuple[Mark, ...]:
    """The marks within `text`, since the guide may be ahead. A call counts once its arguments have begun."""
    return tuple(mark for mark in marks if mark.offset + bool(mark.label) <= len(text))
