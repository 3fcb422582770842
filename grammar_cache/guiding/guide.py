"""Steers one answer through its constraint, token by token.

xgrammar's bitmask comes from a looser grammar than ours, so the `Judge` tests each sampled token again with
our own parser. The policies turn its verdict into a decision. Three reviewers may overturn that: `LookAhead`
retries a value, `Overruns` rounds a barred number, and `LoopBreaker` cuts a loop. The guide applies the
decision and returns an `Outcome`.
"""

from functools import cached_property

import torch

from grammar_cache.compiled import Intervention
from grammar_cache.guiding.budget import ALLOWANCE, Budget
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.judge import Judge, Refusal
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.look_ahead import LookAhead
from grammar_cache.guiding.loops import LoopBreaker
from grammar_cache.guiding.matcher import Matcher
from grammar_cache.guiding.outcome import Accept, End, Outcome, Rewind
from grammar_cache.guiding.overrun import Overruns
from grammar_cache.guiding.policies import POLICIES, Attempt, Backtrack, Decision, Rewrite, Take, WriteEnding
from grammar_cache.guiding.prediction import Likelihood, Ranking
from grammar_cache.guiding.state import AnswerState, Prefix


class Guide:
    def __init__(
        self,
        constraint: LoadedConstraint,
        max_tokens: int | None = None,
        expected_repeats: ExpectedRepeats | None = None,
        continues_prompt: bool = False,
        allowance: int = ALLOWANCE,
    ) -> None:
        """With `max_tokens`, the answer is sure to be complete within that many tokens.

        `expected_repeats` turns on loop cutting. `allowance` tokens are reserved for each unwritten value.
        """
        self.state = state = AnswerState(constraint, continues_prompt)
        """Read-only for callers."""
        self.is_bounded = max_tokens is not None
        self.script: list[int] = []
        """The tokens of a `Rewrite` still to be written. Dropped at a rewind, or if one is refused."""
        self.steering: Intervention | None = None
        """Why the guide wrote the newest token itself, if it did so to end or repair the answer."""
        self._judge = Judge(state, Budget(constraint, state.cursor, max_tokens, allowance))
        self._look_ahead = LookAhead(state, self._judge)
        self._overruns = Overruns(state, self._judge)
        self._loops = LoopBreaker(state, self._judge.budget, expected_repeats) if expected_repeats else None
        self._eos_ids = constraint.vocabulary.eos_ids
        self._matched = 0
        """How many of the answer's tokens the matcher is known to have accepted."""

    def fill_mask(self, bitmask: torch.Tensor, row: int) -> None:
        """Fills the bitmask's row for the answer's next token."""
        self._sync_matcher()
        self._matcher.fill(bitmask, row)

    def fill_draft_mask(self, bitmask: torch.Tensor, row: int, drafted: int) -> None:
        """Fills the row for the token after `drafted`, the draft token at the previous mask's position."""
        self._matcher.take(drafted)
        self._matcher.fill(bitmask, row)

    def script_to_draft(self) -> list[int]:
        """The longest prefix of the script that the matcher accepts, to feed as a draft."""
        cursor, tokens = self.state.cursor, self.state.constraint.vocabulary.tokens
        for count, token_id in enumerate(self.script):
            cursor = cursor.after(tokens[token_id])
            if self.state.last.overrun or not (tokens[token_id] and cursor.alive):
                return self.script[:count]
        return self.script

    def advance(self, sampled: int, ranking: Ranking, likelihood: Likelihood | None = None) -> Outcome:
        """Decides on a sampled token. Without `likelihood`, the guide neither looks ahead nor rounds.

        If `ranking` or `likelihood` raises, the answer is unchanged and the call may be repeated.
        """
        while True:
            length = len(self.state)
            outcome = self._apply(decision := self._decide(sampled, ranking, likelihood))
            # A rewrite that takes nothing back starts at this position, so the same logits serve.
            if not (isinstance(decision, Rewrite) and decision.length == length):
                return outcome

    def force(self, token_id: int) -> Outcome | None:
        """Takes a token without logits. Returns None if logits are needed, to look ahead or to replace it."""
        state = self.state
        if self.script or state.follows_ending or state.last.is_on_trial or self._look_ahead.needs_likelihood:
            return None
        verdict = self._judge.verdict(token_id)
        if not isinstance(verdict, Prefix):
            return None
        self.steering = None
        return self._apply(self._break_loops(Take(verdict), is_scripted=False))

    def replay(self, token_ids: list[int], intervention: Intervention | None) -> None:
        """Replays the tokens that another replica's guide has already delivered."""
        for token_id in token_ids:
            verdict = self._judge.verdict(token_id)
            prefix = verdict if isinstance(verdict, Prefix) else self._judge.along_ending(token_id)
            if self._loops:
                self._loops.review(prefix)
            self._take(prefix)
        self._sync_matcher()
        self.state.release(len(self.state))
        self.state.note(intervention)

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.state.constraint.masks.ready, self.state.prefixes[0].cursor.skips_space)

    def _sync_matcher(self) -> None:
        new = self.state.prefixes[self._matched + 1 : self.state.length_in_grammar + 1]
        self._matcher.follow(self._matched, [prefix.token_id for prefix in new])
        self._matched += len(new)

    def _decide(self, sampled: int, ranking: Ranking, likelihood: Likelihood | None) -> Decision:
        script = self.script
        attempt = Attempt(self.state, self._judge, script[0] if script else sampled, ranking)
        decision = self._first_decision(attempt, likelihood)
        if likelihood and not self._look_ahead.needs_likelihood:
            likelihood = None
        if likelihood and isinstance(decision, Take):
            likelihood.logprob(decision.prefix.token_id)  # may raise, so call it before any state changes
        for value in attempt.failed_values:
            self._judge.failures[value] += 1
        if not (script or self.state.follows_ending):
            self.steering = None
        is_on_script = isinstance(decision, Take) and decision.prefix.token_id == attempt.sampled
        self.script = script[1:] if is_on_script else []
        if likelihood:
            decision = self._look_ahead.review(decision, likelihood)
        if rounded := self._overruns.review(decision):
            self._look_ahead.forget(decided=rounded.length + len(rounded.token_ids))
            return rounded
        return self._break_loops(decision, is_scripted=bool(script))

    def _first_decision(self, attempt: Attempt, likelihood: Likelihood | None) -> Decision:
        """The policies' decision, unless a rule or limit of ours bars the model's top token."""
        wanted = likelihood.top_token if likelihood and not self.script else attempt.sampled
        if self.state.last.overrun:
            return self._overruns.take(wanted) or Rewrite(self.state.length_in_grammar, ())
        for policy in POLICIES:
            if decision := policy(attempt):
                break
        assert decision, "the last policy always decides"
        is_taken = isinstance(decision, Take) and decision.prefix.token_id == wanted
        if (
            is_taken
            or self.state.follows_ending
            or not (likelihood and self._is_barred(wanted, attempt, likelihood))
        ):
            return decision
        if self._would_talk_after_calls(wanted):
            return Take(Prefix(self.state.cursor, self._eos_ids[0]))
        if overrun := self._overruns.take(wanted):
            return overrun
        if isinstance(decision, Take) and self._judge.is_past_our_limits(wanted):
            return decision._replace(intervention="substituted")
        return decision

    def _would_talk_after_calls(self, wanted: int) -> bool:
        """Only a call may follow a call, so the mask would turn the model's prose into another call."""
        word = self._judge.vocabulary.tokens[wanted].decode(errors="ignore")
        return bool(self.state.marks) and self.state.cursor.complete and any(map(str.isalpha, word))

    def _is_barred(self, wanted: int, attempt: Attempt, likelihood: Likelihood) -> bool:
        """Whether the constraint bars `wanted`, as opposed to the budget or the caller's `logit_bias`."""
        if self._judge.verdict(wanted) not in (Refusal.GRAMMAR, Refusal.CHECK):
            return False
        return wanted == attempt.sampled or likelihood.logprob(wanted) >= likelihood.logprob(attempt.sampled)

    def _break_loops(self, decision: Decision, is_scripted: bool) -> Decision:
        if self._loops and isinstance(decision, Take) and not decision.prefix.overrun:
            closing = self._loops.review(decision.prefix)
            if closing and not is_scripted and not self._look_ahead.is_searching:
                self._look_ahead.forget()
                return closing
        return decision

    def _apply(self, decision: Decision) -> Outcome:
        state = self.state
        if isinstance(decision, Backtrack):
            state.prefixes[-2].dead_ends.add(state.last.token_id)
            return self._rewind(len(state) - 1)
        self.steering = decision.intervention or self.steering
        if isinstance(decision, WriteEnding):
            return self._write_ending(decision.length, decision.intervention)
        outcome: Outcome
        if isinstance(decision, Take):
            outcome = self._take(decision.prefix)
        else:
            outcome, self.script = self._rewind(decision.length), list(decision.token_ids)
        state.note(decision.intervention)
        return outcome

    def _take(self, prefix: Prefix) -> Outcome:
        state = self.state
        if prefix.token_id in self._eos_ids:
            state.last.is_on_trial = False
            state.release(len(state))
            return End(prefix.token_id)
        is_watched = self._look_ahead.is_watching or self._overruns.may_take_back(prefix)
        prefix.is_on_trial = bool(self.script) or is_watched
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
        self._matched = min(self._matched, length)
        self.state.rewind(length)
        self.script = []
        if self._loops:
            self._loops.rewind()
        return Rewind(length)
