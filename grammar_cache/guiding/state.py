"""The answer so far, with the parser's position after each token, so that rewinding costs nothing."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field

from grammar_cache.compiled import Intervention
from grammar_cache.constraint import Literals, Tags
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.grammar.nodes import Embedded
from grammar_cache.grammar.position import Mark
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.json_text import JsonText
from grammar_cache.guiding.loaded import LoadedConstraint

_IN_A_NUMBER = re.compile(r"[0-9][0-9.eE]")
_BRACKET = re.compile(r"[\[{]")


@dataclass(slots=True)
class Prefix:
    """The answer up to and including one token."""

    cursor: Cursor
    token_id: int = -1
    ending: bytes | None = None
    """A text that completes the answer from here. Filled in when first needed."""
    intervention: Intervention | None = None
    dead_ends: set[int] = field(default_factory=set)
    """Tokens that were tried after this one, and taken back."""
    json: JsonText | None = None
    """Set while the text is inside a JSON value."""
    settled: int = 0
    """The length of this prefix's longest settled prefix. See `AnswerState.is_settled_at`."""
    is_on_trial: bool = False
    """Whether the prefix ends inside a value that is chosen whole. Another replica could not resume here."""
    overrun: str = ""
    """The text written past the grammar so far (see `overrun.py`). `cursor` stands before that text."""


class AnswerState:
    def __init__(self, constraint: LoadedConstraint, continues_prompt: bool = False) -> None:
        self.constraint = constraint
        self.prefixes = [
            Prefix(constraint.start(continues_prompt), json=JsonText() if constraint.is_json else None)
        ]
        """Indexed by length in tokens, so the first is the empty prefix."""
        self.certain = 0
        """How many of the tokens will never be taken back."""
        self.follows_ending = False
        """Whether tokens are forced from the known ending until the open value is complete."""

    def __len__(self) -> int:
        return len(self.prefixes) - 1

    @property
    def last(self) -> Prefix:
        return self.prefixes[-1]

    @property
    def cursor(self) -> Cursor:
        return self.prefixes[-1].cursor

    @property
    def marks(self) -> tuple[Mark, ...]:
        """Where the arguments of each call so far start and end."""
        return self.cursor.position.marks

    @property
    def must_end(self) -> bool:
        """Whether only EOS can follow. Never true of a bare number, since the model may mean a longer one."""
        if not self.cursor.complete or self.cursor.next_bytes() or self.last.overrun:
            return False
        return not (self.last.json and self.last.json.word[-1:].isdigit() and self.constraint.has_numerals)

    @property
    def length_in_grammar(self) -> int:
        """How many of the tokens come before an overrun."""
        length = len(self)
        while self.prefixes[length].overrun:
            length -= 1
        return length

    @property
    def intervention(self) -> Intervention | None:
        """How the answer came to differ from what the model would have chosen, if it does."""
        return self.last.intervention

    @property
    def settled(self) -> int:
        """How many of the tokens no check can take back."""
        return self.last.settled

    def json_at(self, cursor: Cursor) -> JsonText | None:
        """The JSON state at `cursor`, which is one token past the answer. None outside JSON."""
        json, start = self.last.json, self.cursor.position.length
        if not (self.constraint.is_json or self._is_in_json(cursor)):
            return None
        text = cursor.position.text_from(start)
        if json:
            return json.after(text)
        opening = _BRACKET.search(text)
        return opening and JsonText(start + opening.start()).after(text[opening.start() :])

    def _is_in_json(self, cursor: Cursor) -> bool:
        match self.notation_at(cursor):
            case Literals():
                return False
            case Tags():
                return cursor.position.depth > 1
        return cursor.position.depth > 0

    def notation_at(self, cursor: Cursor) -> Tags | Literals | None:
        """The notation of the tool arguments that the cursor is in. None for JSON, or outside arguments."""
        callables, marks = self.constraint.callables, cursor.position.marks
        return callables.format.arguments if callables and marks and marks[-1].label else None

    def append(self, prefix: Prefix) -> None:
        prefix.intervention, prefix.settled = self.intervention, self.settled
        self.prefixes.append(prefix)
        if self.is_settled_at(len(self)):
            prefix.settled, self.follows_ending = len(self), False

    def release(self, length: int) -> None:
        """Marks up to `length` tokens as certain, short of any that a check or trial may take back."""
        length = self.prefixes[min(length, len(self))].settled
        while length > self.certain and self.prefixes[length].is_on_trial:
            length = self.prefixes[length - 1].settled
        self.certain = max(self.certain, length)

    def length_within(self, offset: int) -> int:
        """How many tokens lie wholly before the character at `offset`."""
        length = bisect_right(self.prefixes, offset, key=lambda prefix: prefix.cursor.position.length) - 1
        while self.prefixes[length].cursor.partial:
            length -= 1
        return length

    def rewind(self, length: int) -> None:
        del self.prefixes[length + 1 :]

    def note(self, intervention: Intervention | None) -> None:
        """Marks the answer from its last token on. "substituted" outranks "closed_early"."""
        if intervention == "substituted" or self.intervention is None:
            self.last.intervention = intervention

    def is_settled_at(self, length: int) -> bool:
        """Whether the first `length` tokens leave no check open, and no call with its tool still unnamed."""
        cursor = self.prefixes[length].cursor
        return not cursor.position.checking and (cursor.complete or not self.is_choosing_tool(cursor))

    def is_choosing_tool(self, cursor: Cursor) -> bool:
        """Whether the answer may make a call, and is not inside one's arguments."""
        if marks := cursor.position.marks:
            return marks[-1].label is None
        return bool(self.constraint.callables and not self.constraint.whole_answer)

    def may_stop_at(self, offset: int) -> bool:
        """Whether a stop string may cut the text there. Never in JSON: 123 cut to 12 is another value."""
        if self.constraint.whole_answer or self.marks:
            return False
        around = self.cursor.position.text[max(offset - 1, 0) : offset + 1]
        return not (self.constraint.has_schemas and _IN_A_NUMBER.match(around)) and self._is_valid_to(offset)

    def validate(self, text: str) -> None:
        """Validates a finished answer against the grammar and the caller's schemas, to catch our own bugs."""
        if not (
            self._is_valid_to(len(text))
            and self.constraint.passes_schemas(text, self.marks)
            and all(node.check.passes(value) for node, value in self._embedded_values(text))
        ):
            raise InvalidAnswerError("The finished answer does not meet its constraint.")

    def validate_calls(self, text: str) -> None:
        """As `validate`, for an answer that is cut short. Only its complete calls are validated."""
        marks = tuple(mark for mark in self.marks if mark.offset <= len(text))
        if (callables := self.constraint.callables) and not callables.are_valid(text, marks):
            raise InvalidAnswerError("A call does not meet its tool's schema.")

    def _embedded_values(self, text: str) -> set[tuple[Embedded, str]]:
        """Every JSON value that the parser completed in a tag or in Lark, even in a parse that it dropped."""
        values, span = set(), self.cursor.position.embedded
        while span:
            if span.stop <= len(text):  # a stop string may have cut the text
                values.add((span.node, text[span.start : span.stop]))
            span = span.before
        return values

    def _is_valid_to(self, offset: int) -> bool:
        """Whether the first `offset` characters are a valid answer by themselves."""
        position = self.prefixes[self.length_within(offset)].cursor.position
        rest = self.cursor.position.text_from(position.length)[: offset - position.length]
        return self.cursor.parser.read(position, rest).complete
