"""Where a JSON text has got to, and how it is laid out. It trusts the text, which a grammar has passed."""

import re
from dataclasses import dataclass

from cachetools import LRUCache

_STRING_BODY = re.compile(r'(?:[^"\\]|\\.)*+(\\?)', re.DOTALL)

WhitespaceHistory = LRUCache[tuple[str | None, str, str], str]
"""The whitespace last seen in each kind of place, which is the best guess for the next such place."""


@dataclass(slots=True)
class JsonText:
    history: WhitespaceHistory
    brackets: str = ""
    """Those that are open."""
    last: str = ""
    """What came last: one of `{[,:`, or "key" or "value" once one is whole."""
    gap: str = ""
    """The whitespace since then."""
    word: str = ""
    """The string or scalar in hand, with its opening quote."""
    first_gap: str | None = None
    """It tells a pretty-printed text from one on a single line."""

    @property
    def wants_key(self) -> bool:
        return self.brackets[-1:] == "{" and self.last in ("{", ",")

    @property
    def usual_gap(self) -> str:
        """The whitespace to expect here. After a value, it is what comes before the closing bracket."""
        last_seen = self.history.get((self.first_gap, self.brackets, self.last))
        if last_seen is not None:
            return last_seen
        if self.last == ":" or not (self.first_gap or "").startswith("\n"):
            return " " * (self.last in (":", ","))
        return "\n" + (self.first_gap or "")[1:] * (len(self.brackets) - (self.last == "value"))

    def read(self, text: str, learn: bool) -> None:
        at = 0
        while at < len(text):
            if self.word.startswith('"'):
                at = self._read_string(text, at)
            else:
                self._read_character(text[at], learn)
                at += 1

    def _read_string(self, text: str, at: int) -> int:
        in_escape = (len(self.word) - len(self.word.rstrip("\\"))) % 2
        body = _STRING_BODY.match(text, at + in_escape)
        end = body.end() if body else at
        self.word += text[at : end + 1]
        if end < len(text):
            self.last, self.word = "key" if self.wants_key else "value", ""
        return end + 1

    def _read_character(self, character: str, learn: bool) -> None:
        if self.word and character not in ",]} \t\r\n":
            self.word += character
            return
        if self.word:
            self.last, self.word = "value", ""
        if character.isspace():
            self.gap += character
            return
        if learn and self.brackets and character not in ",:":
            self.history[self.first_gap, self.brackets, self.last] = self.gap
        if self.brackets and self.first_gap is None:
            self.first_gap = self.gap
        self.gap = ""
        if character in "]}":
            self.brackets, self.last = self.brackets[:-1], "value"
        elif character in "{[,:":
            self.brackets, self.last = self.brackets + character * (character in "{["), character
        else:
            self.word = character
