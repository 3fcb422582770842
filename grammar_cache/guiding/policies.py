"""What to do with a sampled token. The guide asks `POLICIES` in order, and the first decision wins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from grammar_cache.compiled import Intervention
from grammar_cache.guiding.judge import Judge, Refusal
from grammar_cache.guiding.prediction import Ranking
from grammar_cache.guiding.state import AnswerState, Prefix

MAX_FAILURES = 16
"""How often the model may fail one value's check before the guide writes the value."""

_NUM_CANDIDATES = 12
_PREFIXES_TRIED = 24


class Take(NamedTuple):
    prefix: Prefix
    intervention: Intervention | None = None


class Backtrack:
    """Take back the last token, and bar it from that position."""


class WriteEnding(NamedTuple):
    """Keep `length` tokens, then force the tokens of their ending (`budget.py`) until no check is open."""

    length: int
    intervention: Intervention | None = None


class Rewrite(NamedTuple):
    """Keep `length` tokens, and continue with `token_ids` in place of sampled ones."""

    length: int
    token_ids: Sequence[int]
    intervention: Intervention | None = None


Decision = Take | Backtrack | WriteEnding | Rewrite


@dataclass(slots=True)
class Attempt:
    """One sampled token, and the tokens that have been refused in its place."""

    state: AnswerState
    judge: Judge
    sampled: int
    ranking: Ranking
    refusals: dict[int, Refusal] = field(default_factory=dict)
    failed_values: tuple[int | None, ...] = ()
    """Added to `Judge.failures` only once a decision stands, since `ranking` may raise."""

    @property
    def is_over_budget(self) -> bool:
        return Refusal.BUDGET in self.refusals.values()

    def fails_too_often(self) -> bool:
        """Counts one more failure of the value that last failed a check."""
        value = self.judge.failed_value
        self.failed_values += (value,)
        return self.judge.failures[value] + self.failed_values.count(value) > MAX_FAILURES

    def allowed(self, token_id: int) -> Prefix | None:
        verdict = self.refusals.get(token_id) or self.judge.verdict(token_id)
        if isinstance(verdict, Prefix):
            return verdict
        self.refusals[token_id] = verdict
        return None


def keep_writing_ending(attempt: Attempt) -> Decision | None:
    return WriteEnding(len(attempt.state)) if attempt.state.follows_ending else None


def take_sampled(attempt: Attempt) -> Decision | None:
    prefix = attempt.allowed(attempt.sampled)
    return Take(prefix) if prefix else None


def retry_failed_value(attempt: Attempt) -> Decision | None:
    """Under `multipleOf: 12`, the comma of "25," is refused. The fault is in the 5, so that is taken back."""
    if attempt.refusals[attempt.sampled] is not Refusal.CHECK:
        return None
    if attempt.fails_too_often():
        return _write_ending(attempt, "substituted")
    had_failed_already = attempt.state.cursor.position.failed_check == attempt.judge.failed_value
    return _backtrack(attempt) if had_failed_already else None


def drop_call_that_cannot_fit(attempt: Attempt) -> Decision | None:
    """If the call that the model began cannot fit, make no call rather than call a shorter tool."""
    state = attempt.state
    may_do_without = state.is_choosing_tool(state.cursor) and state.prefixes[state.settled].cursor.complete
    return WriteEnding(state.settled, "closed_early") if attempt.is_over_budget and may_do_without else None


def take_next_best(attempt: Attempt) -> Decision | None:
    cursor, vocabulary = attempt.state.cursor, attempt.judge.vocabulary
    prefix = next(filter(None, map(attempt.allowed, _candidates(attempt))), None)
    if prefix is None and not cursor.complete:
        return None
    prefix = prefix or Prefix(cursor, vocabulary.eos_ids[0])
    # If the grammar forces both tokens, the swap changes only how the text is tokenised.
    swapped = (vocabulary.tokens[token_id] for token_id in (attempt.sampled, prefix.token_id))
    changes_text = attempt.is_over_budget and not all(map(cursor.leaves_no_choice, swapped))
    return Take(prefix, "closed_early" if changes_text else None)


def leave_dead_end(attempt: Attempt) -> Decision:
    if attempt.is_over_budget:
        return _write_ending(attempt, "closed_early")
    if attempt.fails_too_often():
        return _write_ending(attempt, "substituted")
    return _backtrack(attempt)


POLICIES: tuple[Callable[[Attempt], Decision | None], ...] = (
    keep_writing_ending,
    take_sampled,
    retry_failed_value,
    drop_call_that_cannot_fit,
    take_next_best,
    leave_dead_end,
)


def _backtrack(attempt: Attempt) -> Decision:
    state = attempt.state
    return Backtrack() if len(state) > state.settled else _write_ending(attempt, "substituted")


def _write_ending(attempt: Attempt, intervention: Intervention) -> WriteEnding:
    """Keeps as many tokens as still have an ending that fits and passes its checks."""
    state, judge = attempt.state, attempt.judge

    def ends_validly(length: int) -> bool:
        ending = judge.ending_at(state.prefixes[length])
        return judge.budget.fits(ending, length) and state.prefixes[length].cursor.after(ending).complete

    recent = range(len(state), max(state.settled, len(state) - _PREFIXES_TRIED), -1)
    return WriteEnding(next(filter(ends_validly, recent), state.settled), intervention)


def _candidates(attempt: Attempt) -> Iterator[int]:
    """Yields the next-best tokens, then single bytes, or the ending's start once the budget refuses one."""
    here, judge = attempt.state.last, attempt.judge
    first_bytes, is_single_byte = judge.vocabulary.first_bytes, judge.vocabulary.is_single_byte
    may_start = np.zeros(257, dtype=bool)
    may_start[here.cursor.next_bytes()] = True
    may_start[256] = here.cursor.complete
    yield from attempt.ranking(lambda ids: may_start[first_bytes[ids]], _NUM_CANDIDATES)
    if not attempt.is_over_budget:
        for token_id in attempt.ranking(lambda ids: may_start[first_bytes[ids]] & is_single_byte[ids], 256):
            yield token_id
            if attempt.is_over_budget:
                break
    if attempt.is_over_budget and (ending := judge.ending_at(here)):
        yield from attempt.ranking(lambda ids: first_bytes[ids] == ending[0], _NUM_CANDIDATES)
        yield judge.budget.first_token(ending)
