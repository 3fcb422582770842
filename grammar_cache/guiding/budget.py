"""The ending rule: a token is allowed only if a known ending still fits in `max_tokens` after it.

An ending is the shortest text that completes the answer: after `{"essay": "Knots`, it is `","grade":0}`.
Whether it fits is always decided by `Budget._spare`. The callers differ only in what they reserve.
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
_UNCOUNTED_VALUES = 2
"""Values that have no comma in the ending: the first required one, and perhaps an optional one."""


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
        if self._may_run_short(start, 0, LAYOUT_ALLOWANCE, _UNCOUNTED_VALUES):
            ending = self.ending(start)
            cost, owed = self._tokenizer.count(ending), self._values_owed(ending)
            if (spare := self._spare(0, cost)) < 0:
                raise ValueError(f"No answer fits in {tokens} tokens.")
            self._allowance = min(allowance, spare // (owed + 1))
            self.allows_line_breaks = self._spare(0, cost, LAYOUT_ALLOWANCE * (owed + _UNCOUNTED_VALUES)) >= 0

    def is_near(self, cursor: Cursor, used: int) -> bool:
        """Whether the budget may bind. If not, the caller need not write the ending out."""
        return self._may_run_short(cursor, used, ALLOWANCE)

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
        return self._tokens is None or self._spare(used, self._tokenizer.count(ending)) >= 0

    def allows_step(self, before: bytes, after: bytes, used: int) -> bool:
        """Whether token number `used` may change the ending from `before` to `after`.

        Allowed if each value still to come keeps its allowance, or if the ending needs the token.
        """
        cost, owed = self._tokenizer.count(after), self._values_owed(after)
        if self._spare(used, cost, self._allowance * owed) >= 0:
            return True
        if (spare := self._spare(used, cost)) < 0 or owed > self._values_owed(before):
            return False
        return spare >= self._spare(used - 1, self._tokenizer.count(before))

    def _may_run_short(self, cursor: Cursor, used: int, allowance: int, extra_values: int = 0) -> bool:
        """Estimates from the grammar's costs, as if each of the ending's tokens were a value of its own."""
        if self._tokens is None:
            return False
        cost = cursor.ending_cost(self._endings) + extra_values
        return self._spare(used, cost, allowance * cost) < 0

    def _values_owed(self, ending: bytes) -> int:
        """The values left to write, counted by commas: `","grade":0}` has one.

        A value's allowance may be spent after its comma.
        """
        return sum(map(ending.count, self._separators))

    def _spare(self, used: int, ending_cost: int, reserved: int = 0) -> int:
        """The tokens left over after the `used` ones, the ending and the reserve. Negative if short."""
        return 0 if self._tokens is None else self._tokens - used - ending_cost - reserved


def min_budget_of(constraint: LoadedConstraint) -> int:
    """The least budget in which `Budget.fits` the empty answer's ending."""
    start = constraint.start()
    cost = start.ending_cost(constraint.endings)
    if cost > MAX_ENDING_COST:
        return cost
    return max(1, MinimalTokenizer(constraint.vocabulary).count(start.ending(constraint.endings)))
