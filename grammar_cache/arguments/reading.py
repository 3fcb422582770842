"""The base of the readers that convert arguments to JSON. They trust their text, which the grammar passed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class Reader(ABC):
    """Converts streamed text to JSON. The output is the same however the text is split into chunks."""

    def __init__(self) -> None:
        self._unread = ""

    def feed(self, text: str) -> str:
        """Takes a chunk, and returns the new JSON that no later chunk can change."""
        self._unread += text
        pieces = []
        while self._unread and (piece := self._step()) is not None:
            pieces.append(piece)
        return "".join(pieces)

    @abstractmethod
    def _step(self) -> str | None:
        """Consumes some text and returns its JSON, or returns None if more text is needed."""

    def _take(self, length: int) -> str:
        taken, self._unread = self._unread[:length], self._unread[length:]
        return taken

    def _peek_until(self, closer: str) -> tuple[str, bool]:
        """The text that is certain to come before `closer`, and whether `closer` has arrived."""
        if (end := self._unread.find(closer)) >= 0:
            return self._unread[:end], True
        begun = max(size for size in range(len(closer)) if self._unread.endswith(closer[:size]))
        return self._unread[: len(self._unread) - begun], False

    def _take_until(self, closer: str) -> tuple[str, bool]:
        """Like `_peek_until`, but consumes the text and the closer."""
        text, is_whole = self._peek_until(closer)
        self._take(len(text) + len(closer) * is_whole)
        return text, is_whole


class JsonReader(Reader):
    def _step(self) -> str:
        return self._take(len(self._unread))


NewReader = Callable[[], Reader]
"""A factory for readers. It must be picklable, since it travels with the grammar."""


def escaped(text: str) -> str:
    """Escapes `text` as the contents of a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
