"""Takes an answer apart into its content and its tool calls, at the marks that the guide has set."""

import json
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise

from grammar_cache.arguments.reading import JsonReader, Reader
from grammar_cache.grammar.position import Mark
from grammar_cache.notations.tool_calls import Callables
from grammar_cache.schema.values import identity_of
from replicas.events import Arguments, CallStart, ConstraintStatus, Content, Delta


class CallSplitter:
    """Throughout, `text` is the answer so far. The dialect's own text around the calls is dropped."""

    def __init__(self, callables: Callables) -> None:
        self._callables = callables
        self._done = 0
        """How much of the text has been split."""
        self._reader: Reader = JsonReader()
        """Of the call that started last."""
        self._made: list[Hashable] = []
        """The whole calls, in a form that ignores layout and the order of keys."""

    def settled_length(self, text: str, marks: tuple[Mark, ...]) -> int:
        """The length of the text without a tail that may yet lead into a call, or repeat an earlier one."""
        if not (marks := reached_marks(marks, text)):
            return self._before_any_head(text)
        *earlier, (name, opens) = marks
        return opens if name and any(mark.label == name for mark in earlier) else len(text)

    def end_before_repeat(self, text: str, marks: tuple[Mark, ...]) -> int | None:
        """If a whole call is the same as an earlier one: where the call before it ends."""
        marks = reached_marks(marks, text)
        for name, arguments in self._callables.whole_calls(text, marks[2 * len(self._made) :]):
            if (call := (name, identity_of(json.loads(arguments)))) in self._made:
                return marks[2 * len(self._made) - 1].offset
            self._made.append(call)
        return None

    def split(
        self, piece: Content, text: str, marks: tuple[Mark, ...], status: ConstraintStatus | None
    ) -> list[Delta]:
        """The parts of the next piece. The last of them has all its tokens."""
        start, stop = self._done, self._done + len(piece.text)
        marks = reached_marks(marks, text)
        # An answer that was closed is whole, unless it is free text that had begun to lead into a call.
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
    """The guide may be ahead of the text. A call counts once its arguments have begun."""
    return tuple(mark for mark in marks if mark.offset + bool(mark.label) <= len(text))
