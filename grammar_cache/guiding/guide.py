"""Steers one answer through its constraint, token by token.

The mask offers a few tokens too many, so each sampled token is put to the parser, the checks and the
budget. If it is refused, the model's next best is tried. If a check keeps failing, the guide takes tokens
back, and in the end writes a known valid value itself.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile

import numpy as np
import torch
import xgrammar

from grammar_cache.compiled import Intervention
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.grammar.parser import Mark
from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.loaded import LoadedConstraint

MAX_FAILURES = 16
"""How often the model may fail one value's check before the guide writes the value."""
MAX_DEPTH = 64
"""How deep the model may nest objects and arrays. Readers of JSON have limits too."""

_RUNNERS_UP = 12
_SPOTS_TRIED = 24
_IN_A_NUMBER = re.compile(r"[0-9][0-9.eE]")


@dataclass(slots=True)
class _Spot:
    """The answer after some number of tokens."""

    cursor: Cursor
    token_id: int = -1
    ending: bytes | None = None
    """The ending that was found to fit. None where any would."""
    intervention: Intervention | None = None
    dead_ends: set[int] = field(default_factory=set)


class _Refusal(Enum):
    GRAMMAR = auto()
    CHECK = auto()
    BUDGET = auto()


class Guide:
    def __init__(self, constraint: LoadedConstraint, max_tokens: int | None = None) -> None:
        """With `max_tokens`, the answer is complete within that many tokens."""
        self._constraint = constraint
        self._vocabulary = constraint.vocabulary
        self._matcher = xgrammar.GrammarMatcher(constraint.masks)
        self._budget = Budget(constraint, max_tokens)
        self._spots = [_Spot(constraint.start())]
        self._failures: Counter[int | None] = Counter()
        self._failed_value: int | None = None
        self._writing = False
        self.is_json = constraint.is_json
        self.is_bounded = max_tokens is not None
        self.certain = 0
        """How many of the tokens will never be taken back."""

    def __len__(self) -> int:
        return len(self._spots) - 1

    @property
    def is_complete(self) -> bool:
        return self._spots[-1].cursor.complete

    @property
    def must_end(self) -> bool:
        return self.is_complete and not self._spots[-1].cursor.next_bytes()

    @property
    def intervention(self) -> Intervention | None:
        """How the answer came to differ from what the model would have chosen, if it does."""
        return self._spots[-1].intervention

    @property
    def certain_intervention(self) -> Intervention | None:
        return self._spots[self.certain].intervention

    def is_settled_at(self, length: int) -> bool:
        """Whether that many tokens leave no check open, and no call whose tool is still to be named."""
        cursor = self._spots[length].cursor
        return not cursor.position.checking and (cursor.complete or not self._is_between_calls(cursor))

    def _is_between_calls(self, cursor: Cursor) -> bool:
        marks, constraint = cursor.position.marks, self._constraint
        return (
            marks[-1].label is None if marks else bool(constraint.callables and not constraint.whole_answer)
        )

    @property
    def cursor(self) -> Cursor:
        """For trying out what might come next. It never changes the guide."""
        return self._spots[-1].cursor

    @property
    def marks(self) -> tuple[Mark, ...]:
        """Where the arguments of each call so far start and end."""
        return self.cursor.position.marks

    def supposing(self, draft: Sequence[int]) -> Iterator[int]:
        """Yields 0, 1, 2 and so on, while `fill_mask` acts as if that much of the draft had been taken."""
        yield 0
        for count, token_id in enumerate(draft, start=1):
            if not self._matcher.accept_token(token_id):
                raise InvalidAnswerError("The grammar's outline refuses a draft that the grammar takes.")
            yield count
        self._matcher.rollback(len(draft))

    def fill_mask(self, bitmask: torch.Tensor, row: int) -> None:
        self._matcher.fill_next_token_bitmask(bitmask, row)

    def advance(self, sampled: int, scores: Callable[[], np.ndarray]) -> int | None:
        """Takes `sampled` or another token and returns it; an end-of-sequence id ends the answer.

        None means that the guide has taken back tokens instead, down to its new length. `scores` ranks the
        vocabulary in the order in which the sampler would draw it, with masked tokens at minus infinity.
        """
        if self._writing:
            return self._write()
        outcome = self._try(sampled)
        if isinstance(outcome, _Spot):
            return self._take(outcome)
        if outcome is _Refusal.CHECK:
            if self._has_failed_too_often():
                return self._take_over("substituted")
            # A number is found wanting only at the token after it, which is not the one at fault.
            if self._spots[-1].cursor.position.failed_check == self._failed_value:
                return self._take_back()
        # Better no call than one of a tool that the model did not mean.
        may_do_without = self._is_between_calls(self.cursor) and self._spots[self.certain].cursor.complete
        if outcome is _Refusal.BUDGET and may_do_without:
            return self._write_from(self.certain, "closed_early")
        return self._choose_again(sampled, outcome, scores())

    def replay(self, token_ids: list[int], intervention: Intervention | None) -> None:
        """Takes the tokens that another guide took, up to where it was settled."""
        for token_id in token_ids:
            outcome = self._try(token_id)
            self._take(outcome if isinstance(outcome, _Spot) else self._along_ending(token_id))
        self._spots[-1].intervention = intervention

    def may_stop_at(self, length: int) -> bool:
        """Whether a stop string may end the text there. JSON ends by itself: 12 is not the start of 123."""
        if not self.is_bounded:
            return True
        if self._constraint.whole_answer or self.marks:
            return False
        around = self.cursor.position.text[max(length - 1, 0) : length + 1]
        return not (self._constraint.has_schemas and _IN_A_NUMBER.match(around)) and self._is_answer(length)

    def _is_answer(self, length: int) -> bool:
        """Whether the first `length` characters are a valid answer by themselves."""
        index = next(i for i in range(len(self), -1, -1) if self._spots[i].cursor.position.length <= length)
        cursor = self._spots[index].cursor
        rest = b"".join(self._vocabulary.tokens[spot.token_id] for spot in self._spots[index + 1 : index + 2])
        piece = (cursor.partial + rest).decode(errors="ignore")[: length - cursor.position.length]
        return cursor.parser.read(cursor.position, piece).complete

    def confirm(self, text: str) -> None:
        """The net under everything else: validates a finished answer against the caller's schemas."""
        if not self._is_answer(len(text)) or not self._constraint.passes_schemas(text, self.marks):
            raise InvalidAnswerError("The finished answer does not meet its constraint.")

    def _try(self, token_id: int) -> _Spot | _Refusal:
        here, token = self._spots[-1], self._vocabulary.tokens[token_id]
        if token_id in here.dead_ends:
            return _Refusal.GRAMMAR
        if not token:
            is_end = self.is_complete and token_id in self._vocabulary.eos_ids
            return _Spot(here.cursor, token_id) if is_end else self._refusal_at(here.cursor)
        cursor = here.cursor.after(token)
        if not (foreseen := cursor.foreseen()).alive:
            return self._refusal_at(foreseen)
        if (b"[" in token or b"{" in token) and cursor.position.depth > max(
            MAX_DEPTH, here.cursor.position.depth
        ):
            return _Refusal.GRAMMAR
        spot = _Spot(cursor, token_id)
        if self._budget.is_near(cursor, len(self) + 1):
            before = self._ending_at(here)
            # Under an open check, the ending so far is only a guess, and may have just been ruled out.
            follows_ending = before.startswith(token) and not here.cursor.position.checking
            spot.ending = before[len(token) :] if follows_ending else self._budget.ending(cursor)
            # What is kept back for values has no say in which tool is called.
            if not (
                self._budget.fits(spot.ending, len(self) + 1)
                if self._is_between_calls(here.cursor)
                else self._budget.allows_step(before, spot.ending, len(self) + 1)
            ):
                return _Refusal.BUDGET
        return spot

    def _refusal_at(self, cursor: Cursor) -> _Refusal:
        if cursor.position.failed_check is None:
            return _Refusal.GRAMMAR
        self._failed_value = cursor.position.failed_check
        return _Refusal.CHECK

    def _choose_again(self, sampled: int, refusal: _Refusal, scores: np.ndarray) -> int | None:
        refusals = {sampled: refusal}
        spot = None
        for token_id in self._candidates(scores, refusals.values()):
            outcome = refusals.get(token_id) or self._try(token_id)
            if isinstance(outcome, _Spot):
                spot = outcome
                break
            refusals[token_id] = outcome
        if spot is None and self.is_complete:
            spot = _Spot(self._spots[-1].cursor, self._vocabulary.eos_ids[0])
        over_budget = _Refusal.BUDGET in refusals.values()
        if spot:
            changed = over_budget and not self._is_forced(sampled)
            return self._take(spot, "closed_early" if changed else None)
        if over_budget or self._has_failed_too_often():
            return self._take_over("closed_early" if over_budget else "substituted")
        return self._take_back()

    def _is_forced(self, token_id: int) -> bool:
        """Whether the token's text is coming in any case, so that refusing it only changes the spelling."""
        token = self._vocabulary.tokens[token_id]
        return bool(token) and self.cursor.forced_text().encode().startswith(token)

    def _candidates(self, scores: np.ndarray, refusals: Collection[_Refusal]) -> Iterator[int]:
        """The model's runners-up, then the tokens that are likeliest to pass, given the `refusals` so far."""
        here, first_bytes = self._spots[-1], self._vocabulary.first_bytes
        may_start = np.zeros(257, dtype=bool)
        may_start[here.cursor.next_bytes()] = True
        may_start[256] = self.is_complete
        scores = np.where(may_start[first_bytes], scores, -np.inf)
        yield from _best(scores, np.flatnonzero(scores > -np.inf), _RUNNERS_UP)
        single_bytes = _best(scores, self._vocabulary.single_bytes, 256)
        yield from takewhile(lambda _: _Refusal.BUDGET not in refusals, single_bytes)
        if _Refusal.BUDGET in refusals and (ending := self._ending_at(here)):
            yield from _best(scores, np.flatnonzero(first_bytes == ending[0]), _RUNNERS_UP)
            yield self._budget.first_token(ending)

    def _take(self, spot: _Spot, intervention: Intervention | None = None) -> int:
        spot.intervention = _graver(self.intervention, intervention)
        if spot.token_id in self._vocabulary.eos_ids:
            self._spots[-1].intervention = spot.intervention
            return spot.token_id
        if not self._matcher.accept_token(spot.token_id):
            raise InvalidAnswerError("The grammar's outline refuses a token that the grammar takes.")
        self._spots.append(spot)
        if self.is_settled_at(len(self)):
            self.certain, self._writing = len(self), False
        return spot.token_id

    def _has_failed_too_often(self) -> bool:
        self._failures[self._failed_value] += 1
        return self._failures[self._failed_value] > MAX_FAILURES

    def _take_back(self) -> int | None:
        if len(self) == self.certain:
            return self._take_over("substituted")
        self._spots[-2].dead_ends.add(self._spots[-1].token_id)
        self._rewind(len(self) - 1)
        return None

    def _take_over(self, intervention: Intervention) -> int | None:
        """Goes back to where a valid ending is known, and follows it until no check is open."""
        recent = range(len(self), max(self.certain, len(self) - _SPOTS_TRIED), -1)
        return self._write_from(next(filter(self._ends_validly, recent), self.certain), intervention)

    def _write_from(self, length: int, intervention: Intervention) -> int | None:
        spot = self._spots[length]
        spot.intervention = _graver(self.intervention, intervention)
        self._writing = True
        if length == len(self):
            return self._write()
        self._rewind(length)
        return None

    def _ends_validly(self, length: int) -> bool:
        spot = self._spots[length]
        ending = self._ending_at(spot)
        return self._budget.fits(ending, length) and spot.cursor.after(ending).complete

    def _write(self) -> int:
        if ending := self._ending_at(self._spots[-1]):
            return self._take(self._along_ending(self._budget.first_token(ending)))
        return self._vocabulary.eos_ids[0]

    def _along_ending(self, token_id: int) -> _Spot:
        here, token = self._spots[-1], self._vocabulary.tokens[token_id]
        ending = self._ending_at(here)
        return _Spot(
            here.cursor.after(token), token_id, ending[len(token) :] if ending.startswith(token) else None
        )

    def _ending_at(self, spot: _Spot) -> bytes:
        if spot.ending is None:
            spot.ending = self._budget.ending(spot.cursor)
        return spot.ending

    def _rewind(self, length: int) -> None:
        self._matcher.rollback(len(self) - length)
        del self._spots[length + 1 :]


def _best(scores: np.ndarray, token_ids: np.ndarray, count: int) -> list[int]:
    """Up to `count` of `token_ids` that are not masked, the highest score first."""
    if len(token_ids) > count:
        token_ids = token_ids[np.argpartition(-scores[token_ids], count)[:count]]
    ranked = token_ids[np.argsort(-scores[token_ids], kind="stable")]
    return [int(token_id) for token_id in ranked[scores[ranked] > -np.inf]]


def _graver(earlier: Intervention | None, later: Intervention | None) -> Intervention | None:
    return "substituted" if "substituted" in (earlier, later) else earlier or later
