"""Steers one answer through its constraint, token by token.

xgrammar's mask offers a few tokens too many, so each sampled token is also judged exactly. The policies
decide what follows from that. The guide carries their decision out, and returns it as an `Outcome`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import xgrammar

from grammar_cache.compiled import Intervention
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.judge import Judge
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.outcome import Accept, End, Outcome, Rewind
from grammar_cache.guiding.policies import POLICIES, Attempt, Take, WriteEnding
from grammar_cache.guiding.state import AnswerState, Prefix


class Guide:
    def __init__(self, constraint: LoadedConstraint, max_tokens: int | None = None) -> None:
        """With `max_tokens`, the answer is complete within that many tokens."""
        self.state = AnswerState(constraint)
        """For reading. Only the guide changes it."""
        self.is_bounded = max_tokens is not None
        self._judge = Judge(self.state, Budget(constraint, max_tokens))
        self._matcher = xgrammar.GrammarMatcher(constraint.masks)
        self._eos_ids = constraint.vocabulary.eos_ids

    def fill_mask(self, bitmask: torch.Tensor, row: int) -> None:
        self._matcher.fill_next_token_bitmask(bitmask, row)

    def along_draft(self, draft: Sequence[int]) -> Iterator[int]:
        """Yields 0, 1, 2 and so on, while `fill_mask` acts as if that much of the draft had been taken."""
        yield 0
        for count, token_id in enumerate(draft, start=1):
            self._match(token_id)
            yield count
        self._matcher.rollback(len(draft))

    def advance(self, sampled: int, scores: Callable[[], np.ndarray]) -> Outcome:
        """`scores` ranks all tokens as the sampler would draw them, with masked ones at minus infinity."""
        state, attempt = self.state, Attempt(self.state, self._judge, sampled, scores)
        match next(filter(None, (policy(attempt) for policy in POLICIES))):
            case Take(prefix, intervention):
                outcome = self._take(prefix)
                state.note(intervention)
                return outcome
            case WriteEnding(length, intervention):
                return self._write_ending(length, intervention)
            case _:
                state.prefixes[-2].dead_ends.add(state.last.token_id)
                return self._rewind(len(state) - 1)

    def replay(self, token_ids: list[int], intervention: Intervention | None) -> None:
        """Takes the tokens that another replica's guide took and delivered."""
        for token_id in token_ids:
            verdict = self._judge.verdict(token_id)
            self._take(verdict if isinstance(verdict, Prefix) else self._judge.along_ending(token_id))
        self.state.note(intervention)

    def _take(self, prefix: Prefix) -> Outcome:
        if prefix.token_id in self._eos_ids:
            return End(prefix.token_id)
        self._match(prefix.token_id)
        self.state.append(prefix)
        return Accept(prefix.token_id)

    def _write_ending(self, length: int, intervention: Intervention | None) -> Outcome:
        state, judge = self.state, self._judge
        state.note(intervention)
        state.follows_ending = True
        if length < len(state):
            state.prefixes[length].intervention = state.intervention
            return self._rewind(length)
        if ending := judge.ending_at(state.last):
            return self._take(judge.along_ending(judge.budget.first_token(ending)))
        return End(self._eos_ids[0])

    def _rewind(self, length: int) -> Rewind:
        self._matcher.rollback(len(self.state) - length)
        self.state.rewind(length)
        return Rewind(length)

    def _match(self, token_id: int) -> None:
        if not self._matcher.accept_token(token_id):
            raise InvalidAnswerError("The mask grammar refuses a token that the exact grammar takes.")
