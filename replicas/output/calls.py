"""Takes an answer apart into its content and its tool calls, at the marks that the guide has set."""

from dataclasses import replace
from itertools import pairwise

from grammar_cache.grammar.parser import Mark
from replicas.events import Arguments, CallStart, Content, Delta


class CallSplitter:
    """Throughout, `text` is the answer so far. The dialect's own text around the calls is dropped."""

    def __init__(self, heads: tuple[str, ...]) -> None:
        self._heads = heads
        self._done = 0
        """How much of the text has been split."""

    def settled_length(self, text: str, marks: tuple[Mark, ...]) -> int:
        """The length of the text without a tail that may yet turn out to lead into a call."""
        if marks and marks[0].offset <= len(text):
            return len(text)
        for start in range(self._done, len(text)):
            tail = text[start:].lstrip()
            if any(head.startswith(tail) for head in self._heads):
                return start
        return len(text)

    def split(self, piece: Content, text: str, marks: tuple[Mark, ...], is_cut: bool) -> list[Delta]:
        """The parts of the next piece. The last of them has all its tokens."""
        start, stop = self._done, self._done + len(piece.text)
        marks = tuple(mark for mark in marks if mark.offset <= len(text))
        content_end = self._content_end(text, marks, is_cut)
        self._done = stop
        parts: list[Delta] = [Content(piece.choice, text[start : min(stop, content_end)])]
        for (name, opens), (_, closes) in pairwise((*marks, Mark(None, stop))):
            if name and start < opens <= stop:
                parts.append(CallStart(piece.choice, name))
            if name and (arguments := text[max(start, opens) : min(stop, closes)]):
                parts.append(Arguments(piece.choice, arguments))
        *earlier, last = [part for part in parts if part.text] or parts
        return [*earlier, replace(last, token_ids=piece.token_ids, logprobs=piece.logprobs)]

    def _content_end(self, text: str, marks: tuple[Mark, ...], is_cut: bool) -> int:
        if not marks:
            return self.settled_length(text, marks) if is_cut else len(text)
        before = text[: marks[0].offset]
        return min(len(before.removesuffix(head).rstrip()) for head in self._heads if before.endswith(head))
