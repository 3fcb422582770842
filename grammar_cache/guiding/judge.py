"""Judges whether a token may come next, by the exact grammar, its checks and the token budget."""

import re
from collections import Counter
from enum import Enum, auto

from grammar_cache.grammar.nodes import Narrowed
from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.state import AnswerState, Prefix

MAX_DEPTH = 64
"""How deep the model may nest objects and arrays. Readers of JSON have limits too."""
SHORT_VALUE = 16
"""In tokens. A value this short may spend later values' allowances: one whole value beats two cut ones."""


class Refusal(Enum):
    GRAMMAR = auto()
    CHECK = auto()
    """The token finishes a value that fails a keyword such as `multipleOf` or `uniqueItems`."""
    LAYOUT = auto()
    """The token breaks a line of JSON, and the budget is too tight for that."""
    BUDGET = auto()
    """After the token, no known ending would fit in `max_tokens`."""


class Judge:
    def __init__(self, state: AnswerState, budget: Budget) -> None:
        self.state = state
        self.budget = budget
        self.vocabulary = state.constraint.vocabulary
        self.failed_value: int | None = None
        """The offset of the value that last failed a check."""
        self.failures: Counter[int | None] = Counter()
        """How often each value has failed, by its offset."""

    def verdict(self, token_id: int) -> Prefix | Refusal:
        """The answer as it would be with the token, or why the token is refused."""
        here, token = self.state.last, self.vocabulary.tokens[token_id]
        if token_id in here.dead_ends:
            return Refusal.GRAMMAR
        if not token:
            is_end = here.cursor.complete and token_id in self.vocabulary.eos_ids
            return Prefix(here.cursor, token_id) if is_end else self._refusal_at(here.cursor)
        cursor = here.cursor.after(token)
        if not (foreseen := cursor.foreseen()).alive:
            return self._refusal_at(foreseen)
        if (b"[" in token or b"{" in token) and self.nests_too_deep(cursor):
            return Refusal.GRAMMAR
        prefix = Prefix(cursor, token_id, json=self.state.json_at(cursor))
        if prefix.json and b"\n" in token and not self.budget.allows_line_breaks:
            return Refusal.LAYOUT
        return prefix if self._leaves_room(prefix) else Refusal.BUDGET

    def nests_too_deep(self, cursor: Cursor) -> bool:
        return cursor.position.depth > max(MAX_DEPTH, self.state.cursor.position.depth)

    def is_past_our_limits(self, token_id: int) -> bool:
        """Whether a refused token breaks only a limit of ours: nesting depth, or a narrowed format."""
        here, token = self.state.last, self.vocabulary.tokens[token_id]
        if (after := here.cursor.after(token)).alive:
            return self.nests_too_deep(after)
        if here.json:
            string = here.json.word[1:] if here.json.word.startswith('"') else None
        else:
            opened = here.cursor.open_string()
            string = opened and here.cursor.position.text_from(opened[0])
        if string is None:
            return False
        nodes = here.cursor.parser.grammar.nodes
        around = (
            nodes.get(node_id) for frame in here.cursor.position.frames() for node_id, _, _ in frame.callers
        )
        text = string + token.decode(errors="replace")
        return any(isinstance(node, Narrowed) and re.match(node.beyond, text, re.DOTALL) for node in around)

    def ending_at(self, prefix: Prefix) -> bytes:
        if prefix.ending is None:
            prefix.ending = self.budget.ending(prefix.cursor)
        return prefix.ending

    def along_ending(self, token_id: int) -> Prefix:
        """The answer with a token of its known ending, which needs no judging."""
        here, token = self.state.last, self.vocabulary.tokens[token_id]
        ending = self.ending_at(here)
        rest = ending[len(token) :] if ending.startswith(token) else None
        cursor = here.cursor.after(token)
        return Prefix(cursor, token_id, rest, json=self.state.json_at(cursor))

    def _leaves_room(self, prefix: Prefix) -> bool:
        here, used, budget = self.state.last, len(self.state) + 1, self.budget
        if not budget.is_near(prefix.cursor, used):
            return True
        before, token = self.ending_at(here), self.vocabulary.tokens[prefix.token_id]
        # While a keyword like `multipleOf` is still unchecked, the old ending may have become invalid.
        if before.startswith(token) and not here.cursor.position.checking:
            prefix.ending = before[len(token) :]
        after = self.ending_at(prefix)
        # The tokens that are reserved for later values must not decide which tool is called.
        if self.state.is_choosing_tool(here.cursor) or self._is_in_short_value():
            return budget.fits(after, used)
        return budget.allows_step(before, after, used)

    def _is_in_short_value(self) -> bool:
        """Whether the open string or array is short so far, and the object has few keys."""
        json, cursor = self.state.last.json, self.state.cursor
        if not json and self.state.notation_at(cursor):
            string = cursor.open_string()
            return cursor.position.depth == 1 and (not string or self._is_recent(string[0]))
        if not json or any(each.commas >= SHORT_VALUE for each in json.separators):
            return False
        start = json.word_start if json.word and not json.wants_key else json.length
        if "[" in json.brackets:
            start = json.separators[json.brackets.index("[")].bracket_offset
        return self._is_recent(start)

    def _is_recent(self, offset: int) -> bool:
        return len(self.state) - self.state.length_within(offset) < SHORT_VALUE

    def _refusal_at(self, cursor: Cursor) -> Refusal:
        if cursor.position.failed_check is None:
            return Refusal.GRAMMAR
        self.failed_value = cursor.position.failed_check
        return Refusal.CHECK
