"""The ending rule: a token is allowed only if a known ending still fits in `max_tokens` after it.

An ending is the shortest text that completes the answer: after `{"essay": "Knots`, it is `","grade":0}`.
"""

from grammar_cache.constraint import Tags
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.tokens.minimal_tokenizer import MinimalTokenizer

ALLOWANCE = 6
"""Tokens reserved for each required value that is not written yet, if `max_tokens` allows."""
LAYOUT_ALLOWANCE = 10
"""If the budget has fewer spare tokens than this for each value, line breaks and indents are barred."""

MAX_ENDING_COST = 200_000
"""In tokens. A longer ending is counted, but never written out."""


class Budget:
    def __init__(
        self, constraint: LoadedConstraint, start: Cursor, tokens: int | None, allowance: int = ALLOWANCE
    ) -> None:
        """With `tokens` None, everything fits, and endings serve only to get out of a failed check."""
        self._endings = constraint.endings
        self._tokenizer = MinimalTokenizer(constraint.vocabulary)
        self._tokens = tokens
        self._allowance = allowance
        notation = constraint.callables.format.arguments if constraint.callables else None
        self._separators = (b",", notation.before_key.encode()) if isinstance(notation, Tags) else (b",",)
        self.allows_line_breaks = True
        if tokens is not None and (start.ending_cost(self._endings) + 2) * (1 + LAYOUT_ALLOWANCE) > tokens:
            ending = self.ending(start)
            spare = self._spare(ending, 0)
            if spare < 0:
                raise ValueError(f"No answer fits in {tokens} tokens.")
            self._allowance = min(allowance, spare // (self._values_owed(ending) + 1))
            # The ending has a comma for each required value but one, and there may be an optional one.
            self.allows_line_breaks = spare >= LAYOUT_ALLOWANCE * (self._values_owed(ending) + 2)

    def is_near(self, cursor: Cursor, used: int) -> bool:
        """Whether the budget may bind. If not, the caller need not write the ending out."""
        if self._tokens is None:
            return False
        return cursor.ending_cost(self._endings) * (1 + ALLOWANCE) > self._tokens - used

    def ending(self, cursor: Cursor) -> bytes:
        if cursor.ending_cost(self._endings) > MAX_ENDING_COST:
            raise ConstraintError("The constraint's shortest answer is too long.", "constraint_too_large")
        return cursor.ending(self._endings)

    def first_token(self, ending: bytes) -> int:
        return self._tokenizer.first_token(ending)

    def spelled(self, text: bytes) -> list[int]:
        """The fewest tokens that make up `text`."""
        return self._tokenizer.spelled(text)

    def fits(self, ending: bytes, used: int) -> bool:
        return self._spare(ending, used) >= 0

    def allows_step(self, before: bytes, after: bytes, used: int) -> bool:
        """Whether token number `used` may change the ending from `before` to `after`.

        Allowed if each value still to come keeps its allowance, or if the token shortens the ending.
        """
        spare, owed = self._spare(after, used), self._values_owed(after)
        if spare >= self._allowance * owed:
            return True
        return spare >= 0 and spare >= self._spare(before, used - 1) and owed <= self._values_owed(before)

    def _values_owed(self, ending: bytes) -> int:
        """The values left to write, counted by commas: `","grade":0}` has one.

        A value's allowance may be spent after its comma.
        """
        return sum(map(ending.count, self._separators))

    def _spare(self, ending: bytes, used: int) -> int:
        return 0 if self._tokens is None else self._tokens - used - self._tokenizer.count(ending)


def min_budget_of(constraint: LoadedConstraint) -> int:
    start = constraint.start()
    cost = start.ending_cost(constraint.endings)
    if cost > MAX_ENDING_COST:
        return cost
    return max(1, MinimalTokenizer(constraint.vocabulary).count(start.ending(constraint.endings)))
