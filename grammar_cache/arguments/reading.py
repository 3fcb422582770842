"""What the readers of all notations share. A reader trusts its text, which a grammar has passed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class Reader(ABC):
    """Turns a text into JSON as it arrives. However the text is cut, the pieces join to the same JSON."""

    def __init__(self) -> None:
        self._unread = ""

    def feed(self, text: str) -> str:
        """The JSON that no later text can change."""
        self._unread += text
        pieces = []
        while self._unread and (piece := self._step()) is not None:
            pieces.append(piece)
        return "".join(pieces)

    @abstractmethod
    def _step(self) -> str | None:
        """Reads a little, or gives None if that takes more text."""

    def _take(self, length: int) -> str:
        taken, self._unread = self._unread[:length], self._unread[length:]
        return taken

    def _peek_until(self, closer: str) -> tuple[str, bool]:
        """The text that surely comes before `closer`, and whether that has come."""
        if (end := self._unread.find(closer)) >= 0:
            return self._unread[:end], True
        begun = max(size for size in range(len(closer)) if self._unread.endswith(closer[:size]))
        return self._unread[: len(self._unread) - begun], False

    def _take_until(self, closer: str) -> tuple[str, bool]:
        """The same, but it is read, with the closer."""
        text, is_whole = self._peek_until(closer)
        self._take(len(text) + len(closer) * is_whole)
        return text, is_whole


class JsonReader(Reader):
    def _step(self) -> str:
        return self._take(len(self._unread))


NewReader = Callable[[], Reader]
"""It is pickled with the grammar."""


def escaped(text: str) -> str:
    """As inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
