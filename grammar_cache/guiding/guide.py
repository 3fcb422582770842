"""Steers one answer through its constraint, token by token.

xgrammar's mask offers a few tokens too many, so each sampled token is also judged exactly. The policies
decide what follows from that, and two reviewers may overturn them: one looks ahead, and one breaks loops. The
guide carries the decision out, and returns it as an `Outcome`.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from grammar_cache.compiled import Intervention
from grammar_cache.guiding.budget import Budget
from grammar_cache.guiding.called_for import CalledFor
from grammar_cache.guiding.judge import Judge
from grammar_cache.guiding.likelihood import Likelihood
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.look_ahead import LookAhead
from grammar_cache.guiding.loops import LoopBreaker
from grammar_cache.guiding.matcher import Matcher, shared_start
from grammar_cache.guiding.outcome import Accept, End, Outcome, Rewind
from grammar_cache.guiding.policies import POLICIES, Attempt, Decision, Rewrite, Take, WriteEnding
from grammar_cache.guiding.state import AnswerState, Prefix


class Guide:
    def __init__(
        self,
        constraint: LoadedConstraint,
        max_tokens: int | None = None,
        called_for: CalledFor | None = None,
        continues_prompt: bool = False,
    ) -> None:
        """With `max_tokens`, the answer is complete within that many. With `called_for`, loops are cut."""
        self.state = state = AnswerState(constraint, continues_prompt)
        """For reading. Only the guide changes it."""
        self.is_bounded = max_tokens is not None
        self.script: list[int] = []
        """What is left of a `Rewrite`. It is dropped at a rewind, or if a token of it is refused."""
        self.steering: Intervention | None = None
        """Why the guide wrote the newest token itself, if it was to end or mend the answer."""
        self._judge = Judge(state, Budget(constraint, state.cursor, max_tokens))
        self._look_ahead = LookAhead(state, self._judge)
        self._loops = LoopBreaker(state, self._judge.budget, called_for) if called_for else None
        self._eos_ids = constraint.vocabulary.eos_ids
        self.token_ids: list[int] = []
        self.skips_space = state.cursor.skips_space

    def fill_mask(self, bitmask: torch.Tensor, row: int) -> None:
        """In this process, where nothing can stop it. An engine has its masks made in a child."""
        self._matcher.rewind(keep := shared_start(self._matcher.token_ids, self.token_ids))
        for token_id in self.token_ids[keep:]:
            self._matcher.take(token_id)
        self._matcher.fill(bitmask, row)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.state.constraint.masks.ready, self.skips_space)

    def advance(
        self, sampled: int, scores: Callable[[], np.ndarray], likelihood: Likelihood | None = None
    ) -> Outcome:
        """`scores` ranks all tokens as the sampler would draw them, with masked ones at minus infinity.

        Without `likelihood`, the guide does not look ahead.
        """
        state, goes_on = self.state, self.state.follows_ending or bool(self.script)
        decision = self._decide(sampled, scores, likelihood)
        self.steering = getattr(decision, "intervention", None) or (self.steering if goes_on else None)
        match decision:
            case Take(prefix, intervention):
                outcome = self._take(prefix)
                state.note(intervention)
                return outcome
            case WriteEnding(length, intervention):
                return self._write_ending(length, intervention)
            case Rewrite(length, token_ids, intervention):
                is_in_place, rewound = length == len(state), self._rewind(length)
                state.note(intervention)
                self.script = list(token_ids)
                return self.advance(sampled, scores, likelihood) if is_in_place else rewound
            case _:
                state.prefixes[-2].dead_ends.add(state.last.token_id)
                return self._rewind(len(state) - 1)

    def replay(self, token_ids: list[int], intervention: Intervention | None) -> None:
        """Takes the tokens that another replica's guide took and delivered."""
        for token_id in token_ids:
            verdict = self._judge.verdict(token_id)
            prefix = verdict if isinstance(verdict, Prefix) else self._judge.along_ending(token_id)
            if self._loops:
                self._loops.review(prefix)
            self._take(prefix)
        self.state.release(len(self.state))
        self.state.note(intervention)

    def _decide(
        self, sampled: int, scores: Callable[[], np.ndarray], likelihood: Likelihood | None
    ) -> Decision:
        script, self.script = self.script, []
        attempt = Attempt(self.state, self._judge, script[0] if script else sampled, scores)
        decision = next(filter(None, (policy(attempt) for policy in POLICIES)))
        if isinstance(decision, Take) and decision.prefix.token_id == attempt.sampled:
            self.script = script[1:]
        if likelihood:
            decision = self._look_ahead.review(decision, likelihood)
        if self._loops and isinstance(decision, Take):
            way_out = self._loops.review(decision.prefix)
            if way_out and not script and not self._look_ahead.is_searching:
                self._look_ahead.forget()
                return way_out
        return decision

    def _take(self, prefix: Prefix) -> Outcome:
        state = self.state
        if prefix.token_id in self._eos_ids:
            state.last.is_on_trial = False
            state.release(len(state))
            return End(prefix.token_id)
        self.token_ids.append(prefix.token_id)
        prefix.is_on_trial = bool(self.script) or self._look_ahead.is_watching
        state.append(prefix)
        state.release(len(state) if self._loops is None or self._loops.hold is None else self._loops.hold)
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
        return self._take(Prefix(state.cursor, self._eos_ids[0]))

    def _rewind(self, length: int) -> Rewind:
        del self.token_ids[length:]
        self.state.rewind(length)
        self.script = []
        if self._loops:
            self._loops.rewind()
        return Rewind(length)
