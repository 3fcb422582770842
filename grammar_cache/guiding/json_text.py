"""Tracks the structure and whitespace of a JSON text. The text is trusted, since the grammar accepted it."""

import re
from collections.abc import MutableMapping
from dataclasses import dataclass, fields
from operator import attrgetter

_STRING_BODY = re.compile(r'(?:[^"\\]|\\.)*+(\\?)', re.DOTALL)
_LONGEST_WORD = 256

WhitespaceHistory = MutableMapping[tuple[str | None, str, str], str]
"""The whitespace last seen in each kind of place, which is the best guess for the next such place."""


@dataclass(frozen=True, slots=True, eq=False)
class Separator:
    """An opening bracket, or a comma inside it.

    Separators are linked, so that copies of a text share them.
    """

    offset: int
    bracket_offset: int
    commas: int = 0
    before: "Separator | None" = None


@dataclass(slots=True)
class JsonText:
    length: int = 0
    """The offset of the next character in the whole answer."""
    brackets: str = ""
    """The open brackets, outermost first."""
    separators: tuple[Separator, ...] = ()
    """The latest separator in each open bracket."""
    last: str = ""
    """What came last: one of `{[,:`, or "key" or "value" once one is complete."""
    gap: str = ""
    """The whitespace since `last`."""
    word: str = ""
    """The start of the unfinished string or scalar, with its opening quote."""
    word_start: int = 0
    in_escape: bool = False
    first_gap: str | None = None
    """The first whitespace inside a bracket, which tells pretty-printed text from a single line."""

    @property
    def wants_key(self) -> bool:
        return self.brackets[-1:] == "{" and self.last in ("{", ",")

    @property
    def awaits_value(self) -> bool:
        """Whether a value may come next, or only its opening quote is written."""
        return self.last in ("", ":", "[", ",") and not self.wants_key and self.word in ("", '"')

    def usual_gap(self, history: WhitespaceHistory) -> str:
        """The whitespace to expect here. After a value, it is what comes before the closing bracket."""
        last_seen = history.get((self.first_gap, self.brackets, self.last))
        if last_seen is not None:
            return last_seen
        if self.last == ":" or not (self.first_gap or "").startswith("\n"):
            return " " * (self.last in (":", ","))
        return "\n" + (self.first_gap or "")[1:] * (len(self.brackets) - (self.last == "value"))

    def after(self, text: str, history: WhitespaceHistory | None = None) -> "JsonText":
        """A copy that has read `text`. The whitespace in it goes into `history`."""
        json, at = JsonText(*_FIELDS(self)), 0  # `dataclasses.replace` would cost more than the rest
        json.length += len(text)
        while at < len(text):
            if json.word.startswith('"'):
                at = json._read_string(text, at)
            else:
                json._read_character(text[at], self.length + at, history)
                at += 1
        return json

    def _read_string(self, text: str, at: int) -> int:
        body = _STRING_BODY.match(text, at + self.in_escape)
        end, self.in_escape = (body.end(), bool(body[1])) if body else (at, False)
        self.word = (self.word + text[at : end + 1])[:_LONGEST_WORD]
        if end < len(text):
            self.last, self.word = "key" if self.wants_key else "value", ""
        return end + 1

    def _read_character(self, character: str, offset: int, history: WhitespaceHistory | None) -> None:
        if self.word and character not in ",]} \t\r\n":
            self.word += character
            return
        if self.word:
            self.last, self.word = "value", ""
        if character.isspace():
            self.gap += character
            return
        if history is not None and self.brackets and character not in ",:":
            history[self.first_gap, self.brackets, self.last] = self.gap
        if self.brackets and self.first_gap is None:
            self.first_gap = self.gap
        self.gap = ""
        if character in "]}":
            self.brackets, self.separators, self.last = self.brackets[:-1], self.separators[:-1], "value"
        elif character in "{[":
            self.brackets, self.last = self.brackets + character, character
            self.separators += (Separator(offset, offset),)
        elif character in ",:":
            self.last = character
            if character == "," and self.separators:
                *outer, latest = self.separators
                self.separators = (
                    *outer,
                    Separator(offset, latest.bracket_offset, latest.commas + 1, latest),
                )
        else:
            self.word, self.word_start = character, offset


_FIELDS = attrgetter(*(field.name for field in fields(JsonText)))
