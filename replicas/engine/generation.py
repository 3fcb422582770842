"""One choice of one request, from its first token to its `Finish`: perhaps a thought, and then the answer.

The guide, the sequence, the KV cache, the answer's text and the proposer each hold the same tokens.
`Generation._apply` is the one place that keeps them in step.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from grammar_cache.errors import TooSlowError
from grammar_cache.grammar.time_limit import time_limit
from grammar_cache.guiding.called_for import CalledFor
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.likelihood import Likelihood
from grammar_cache.guiding.outcome import Accept, End, Outcome, Rewind
from replicas.engine.job import Job, Sampled
from replicas.engine.scoring import Scoring
from replicas.engine.trace import Trace
from replicas.events import Delta, Event, Evidence, Finish, Thinking, TokenOrigin
from replicas.fields.assessment import assess
from replicas.output.answer import Answer
from replicas.output.thought import Thought
from replicas.request import Delivered, ThinkingRule
from replicas.sampling.logprobs import token_logprob
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import NO_TOKEN, Draw, rank
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Group
from replicas.speculation.proposer import Proposer, SpeculationContext

_DRAFT_S = 0.05
"""A draft is not worth more CPU time than this, to propose or to judge."""


class Generation:
    def __init__(
        self, job: Job, choice: int, group: Group, scheduler: Scheduler, speculation: SpeculationContext
    ) -> None:
        if job.awaits_text:
            raise ValueError("The job's quotes have not been bound to its text.")
        self.job = job
        self.successor: Scoring | None = None
        """Set when the answer is over but its fields are still to be assessed. It finishes the choice."""
        self.sequence = job.new_sequence(list(job.request.prompt_ids), group)
        self.rewound_tokens = 0
        self._request = job.request
        self._choice = choice
        self._scheduler = scheduler
        self._speculation = speculation
        self._vocabulary = speculation.vocabulary
        self._thought: Thought | None = None
        """Set while the model is thinking."""
        self._evidence: list[Evidence] = []
        """For each token of the answer and its end token, if the request asks for fields."""
        self._sent_tokens = 0
        self._trace: Trace | None = None

    @property
    def guide(self) -> Guide | None:
        """The one that the next token needs a mask from."""
        return None if self._thought else self._guide

    def start(self, delivered: Delivered) -> Iterator[list[Event]]:
        """Resumes after the tokens already streamed, if any. They may already finish the answer.

        It pauses after each token, since there may be many. Nothing else may be called until it is done.
        """
        rule = self._request.thinking
        self._trace = Trace(self._vocabulary, delivered) if self._request.wants_trace else None
        if delivered.thought_is_closed:
            self.sequence.tokens += delivered.thought
        self._begin_answer()
        if not delivered.thought_is_closed and rule and (delivered.thought or not rule.opening):
            self._begin_thought(rule, delivered.thought)
            return
        self.sequence.tokens += delivered.answer
        self._evidence, self._sent_tokens = list(delivered.evidence), len(delivered.answer)
        if self._guide:
            for token_id in delivered.answer:
                self._guide.replay([token_id], None)
                yield []
            self._guide.replay([], delivered.intervention)
        self._answer.resume(delivered.answer)
        self._proposer.restart(delivered.answer)
        yield self._with_finish(self._answer.settle())

    def propose(self, limit: int, min_acceptance: float) -> list[int]:
        written = len(self.sequence.tokens) - len(self._request.prompt_ids)
        limit = min(limit, self._request.max_tokens - written - 1)
        if limit <= 0 or self._optional_thought:
            return []
        if self.guide and self.guide.script:
            return [each for each in self.guide.script[:limit] if each not in self._vocabulary.eos_ids]
        with suppress(TooSlowError), time_limit(_DRAFT_S):
            return self._proposer.propose(limit, min_acceptance)
        return []

    def draws(self, draft: tuple[int, ...]) -> list[Draw]:
        """One for the next token, and one for what would follow each token of the draft."""
        output = self.sequence.tokens[len(self._request.prompt_ids) :]
        return [
            Draw(self._request, self._choice, [*output, *draft[:count]]) for count in range(len(draft) + 1)
        ]

    def fill_masks(self, masks: TokenMasks, first_row: int, allowed: Iterable[np.ndarray | None]) -> None:
        """`allowed` has the constraint's mask for the next token, and for each one of the draft."""
        written, min_tokens = len(self._answer.token_ids), 0 if self._thought else self._answer.min_tokens
        for count, mask in enumerate(allowed):
            masks.fill(first_row + count, mask, may_end=written + count >= min_tokens)
        if rule := self._optional_thought:
            masks.allow(first_row, rule.opening[0])

    def advance(self, draft: tuple[int, ...], rows: list[Sampled]) -> tuple[list[Event], int]:
        """Verifies the draft against the sampled rows. Returns the events, and how many it accepted.

        Each token is drawn as it would be without a draft. A row counts if the draft before it was right.
        """
        if self._trace:
            self._trace.begin_step()
        if (rule := self._optional_thought) and rows[0].token_id == rule.opening[0]:
            self._begin_thought(rule, [])
            self._note("chosen")
            return [], 0
        deltas: list[Delta] = []
        end = time.thread_time() + _DRAFT_S
        for accepted, row in enumerate(rows):
            is_dictated = self._trace is not None and self._is_dictated()
            if self._thought:
                deltas += self._think(self._thought, _checked(row.token_id))
                outcome: Outcome | None = Accept(row.token_id) if self._thought else None
            else:
                deltas += self._apply(outcome := self._decide(row), row)
            is_right = accepted < len(draft) and outcome == Accept(draft[accepted])
            if self._trace:
                is_forced = is_dictated or self.sequence.tokens[-1] != row.token_id
                self._note("forced" if is_forced else "drafted" if is_right else "chosen")
            if self._answer.finish or not is_right or time.thread_time() > end:
                break
            self._scheduler.commit_drafted(self.sequence)
        return self._with_finish(deltas), accepted

    def _is_dictated(self) -> bool:
        """Whether the next token is the grammar's or the guide's, whatever the model draws."""
        if (guide := self.guide) is None:
            return False
        return (
            bool(guide.script or guide.state.follows_ending)
            or self._proposer.jump_forward_token() is not None
        )

    def _note(self, how: TokenOrigin) -> None:
        if self._trace:
            self._trace.follow(self.sequence.tokens[len(self._request.prompt_ids) :], how)

    def _decide(self, row: Sampled) -> Outcome:
        token_id = _checked(row.token_id)
        if self._guide is None:
            return End(token_id) if token_id in self._vocabulary.eos_ids else Accept(token_id)
        forced = self._proposer.jump_forward_token()
        likelihood = Likelihood(row.favourites, row.log_total, row.logits, self._request.sampling.logit_bias)
        # A stop string may end a regex in the middle, so that there is no whole value to look ahead to.
        may_stop = (
            self._request.stop or self._request.stop_token_ids
        ) and self._guide.state.constraint.is_one_value
        scores = partial(rank, row.logits, row.draw)
        return self._guide.advance(
            token_id if forced is None else forced, scores, None if may_stop else likelihood
        )

    def _apply(self, outcome: Outcome, row: Sampled) -> list[Delta]:
        if self._request.wants_fields:
            self._weigh(outcome, row)
        match outcome:
            case Accept(token_id):
                self.sequence.tokens.append(token_id)
                self._proposer.observe(token_id)
                top = self._request.top_logprobs
                logprob = None if top is None else token_logprob(row.logits, token_id, top, self._vocabulary)
                return self._answer.append(token_id, logprob)
            case Rewind(length):
                self.rewound_tokens += len(self._answer.token_ids) - length
                self._scheduler.rewind(
                    self.sequence, len(self._request.prompt_ids) + self._thinking_tokens + length
                )
                self._answer.rewind(length)
                self._proposer.restart(self._answer.token_ids)
                return []
            case End(token_id):
                # An answer that fills its budget is asked for one more token, only to learn whether the model
                # meant to stop. That token does not count.
                if len(self._answer.token_ids) < self._answer.max_tokens:
                    self.sequence.tokens.append(token_id)
                return self._answer.settle(is_over=True)

    def _weigh(self, outcome: Outcome, row: Sampled) -> None:
        if isinstance(outcome, Rewind):
            del self._evidence[outcome.length :]
            return
        taken, steering = outcome.token_id, self._guide.steering if self._guide else None
        logit = row.favourites[taken] if taken in row.favourites else float(row.logits[taken])
        self._evidence.append(Evidence(logit, row.favourites, row.log_total, row.token_id, steering))

    @property
    def _optional_thought(self) -> ThinkingRule | None:
        """Where the prompt has not opened a thought, the model may do so with its first token."""
        is_first = len(self.sequence.tokens) == len(self._request.prompt_ids)
        return self._request.thinking if is_first and not self._thought else None

    def _begin_thought(self, rule: ThinkingRule, delivered: list[int]) -> None:
        self._thought = Thought(rule, self._choice, self._vocabulary)
        self._thought.resume(delivered)
        self.sequence.tokens += self._thought.token_ids
        self._proposer = Proposer(self._speculation, self.sequence.tokens, guide=None)

    def _think(self, thought: Thought, token_id: int) -> list[Delta]:
        known = len(thought.token_ids)
        deltas = thought.advance(token_id)
        self.sequence.tokens += thought.token_ids[known:]
        if not thought.is_closed:
            self._proposer.observe(token_id)
            return [*deltas]
        self._begin_answer()
        return [*deltas, *self._answer.settle()]

    def _begin_answer(self) -> None:
        """All that the sequence holds after the prompt is the thought."""
        request, constraint = self._request, self.job.constraint
        self._thought = None
        self._thinking_tokens = spent = len(self.sequence.tokens) - len(request.prompt_ids)
        budget = None if request.on_max_tokens == "truncate" else request.max_tokens - spent
        called_for = None
        if constraint and budget is not None and request.on_repetition == "close":
            called_for = CalledFor(self._speculation.text_of(self.sequence.tokens), budget)
        self._guide = Guide(constraint, budget, called_for, not request.starts_text) if constraint else None
        self._answer = Answer(request, self._choice, self._vocabulary, self._guide, spent)
        self._proposer = Proposer(self._speculation, self.sequence.tokens, self._guide, self.job.salt)

    def _with_finish(self, deltas: list[Delta]) -> list[Event]:
        deltas = [*map(self._trace.attached_to, deltas)] if self._trace else deltas
        events: list[Event] = [*map(self._with_evidence, deltas)] if self._request.wants_fields else [*deltas]
        if not (ending := self._answer.finish):
            return events
        self._proposer.finish()
        completion_tokens = len(self.sequence.tokens) - len(self._request.prompt_ids)
        cached_tokens = min(self.sequence.reused or 0, len(self._request.prompt_ids))
        counts = completion_tokens, cached_tokens, self._thinking_tokens
        finish = Finish(self._choice, *ending, *counts, stopped_by=self._answer.stopped_by)
        if not (self._request.wants_fields and self._guide):
            return [*events, finish]
        before = self.sequence.tokens[: len(self._request.prompt_ids) + self._thinking_tokens]
        work = assess(finish, self._guide.state, self._answer.text, self._evidence, before, self._speculation)
        self.successor = Scoring(self.job, self.sequence, self._scheduler, self._vocabulary, work)
        self.successor.rewound_tokens = self.rewound_tokens
        return events

    def _with_evidence(self, delta: Delta) -> Delta:
        if isinstance(delta, Thinking):
            return delta
        start, self._sent_tokens = self._sent_tokens, self._sent_tokens + len(delta.token_ids)
        return replace(delta, evidence=tuple(self._evidence[start : self._sent_tokens]))


def _checked(token_id: int) -> int:
    if token_id == NO_TOKEN:
        raise RuntimeError("No token can be sampled: the mask is empty or the logits are not finite.")
    return token_id
