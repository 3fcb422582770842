"""One choice of one request, from its first token to its `Finish`: optional reasoning, then the answer.

Each step calls `advance` with the sampled rows, and then `prepare` for the next draft and masks. The guide,
the sequence's tokens, the answer's text and the proposer all track the same tokens. `Generation._apply` is
the one place that keeps them in step.

A *thought* is the reasoning text, which no constraint applies to.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from grammar_cache.guiding.budget import ALLOWANCE
from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.outcome import Accept, End, Outcome, Rewind
from replicas.confidence.assessment import assess
from replicas.events import Delta, Event, Evidence, Finish, Thinking, TokenLogprob, TokenOrigin
from replicas.output.answer import Answer
from replicas.output.thought import Thought
from replicas.request import Delivered, ThinkingRule
from replicas.speculation.proposer import Proposer
from replicas.workers.masks import MaskRows
from replicas.workers.row import ResampleNeeded, SampledRow
from replicas.workers.scoring import Scoring
from replicas.workers.tokens import SequenceTokens
from replicas.workers.trace import Trace
from replicas.workers.worker_job import WorkerJob

_MAX_FORCED_TOKENS = 32
"""The most jump-forward tokens that one verdict appends without logits."""
_DRAFT_MASKS_S = 0.02
"""A draft is cut once its masks have taken this long.

A clock is used because xgrammar does not count work.
"""


@dataclass
class _Resample:
    """A position to sample again among `token_ids`, because its record held none that the guide could use."""

    row: SampledRow
    token_ids: np.ndarray


class Generation:
    is_scoring = False

    def __init__(self, job: WorkerJob, choice: int, masks: MaskRows) -> None:
        self.tokens = SequenceTokens(list(job.request.prompt_ids))
        self.mask_rows: list[int] = []
        self.draft: tuple[int, ...] = ()
        self.num_cached_tokens = 0
        """How many tokens the prefix cache supplied."""
        self.drafted_tokens = self.accepted_tokens = self.rewound_tokens = 0
        self._job, self._request, self._choice, self._masks = job, job.request, choice, masks
        self._vocabulary = job.context.vocabulary
        self._prompt_length = len(job.request.prompt_ids)
        self._needs_logits = job.request.wants_fields or job.request.top_logprobs is not None
        self._thought: Thought | None = None
        """Set while the model is thinking."""
        self._unsent_thought: Thought | None = None
        self._thought_is_cut = job.request.thought_is_cut
        self._evidence: list[Evidence] = []
        """One entry for each token of the answer and for its EOS token, if the request asks for fields."""
        self._sent_tokens = 0
        self._trace: Trace | None = None
        self._resample: _Resample | None = None
        self._decided: Outcome | None = None
        """The guide's outcome for the current position, kept while a resample fetches that token's logit."""

    @property
    def is_over(self) -> bool:
        return self._answer.finish is not None

    def start(self, delivered: Delivered) -> Iterator[None]:
        """Replays the tokens already delivered, if any. They may already finish the answer.

        Yields after each token, since there may be many. Call no other method until the iterator is
        exhausted.
        """
        rule = self._request.thinking
        self._trace = Trace(self._vocabulary, delivered) if self._request.wants_trace else None
        if delivered.thought_is_closed:
            self.tokens.ids += delivered.thought
            self._thought_is_cut = delivered.thought_is_cut
        self._begin_answer()
        if not delivered.thought_is_closed and rule and (delivered.thought or not rule.opening):
            yield from (thought := Thought(rule, self._choice, self._vocabulary)).resume(delivered.thought)
            self._begin_thought(thought)
            return
        self.tokens.ids += delivered.answer
        self._evidence, self._sent_tokens = list(delivered.evidence), len(delivered.answer)
        if self._guide:
            for token_id in delivered.answer:
                self._guide.replay([token_id], None)
                yield
            self._guide.replay([], delivered.intervention)
        yield from self._answer.resume(delivered.answer)
        self._proposer.restart(delivered.answer)
        self._answer.release_or_finish()

    def advance(self, records: np.ndarray, first: int, sampled: list[int]) -> None:
        """Takes this step's tokens, verifying the draft against the records from index `first` on.

        Each token is sampled as it would be without a draft, and a row is used only if every draft token
        before it was accepted. The step may have fed only part of the draft.
        """
        draft, bias = self.draft[: len(sampled) - 1], self._request.sampling.logit_bias
        self.drafted_tokens += len(draft)
        if self._trace:
            self._trace.begin_step()
        for count, token_id in enumerate(sampled):
            if resample := self._resample:
                (row := resample.row).add_resample(resample.token_ids, records[first])
            else:
                row = SampledRow(records, first + count, token_id, self._masks, self.mask_rows[count], bias)
            try:
                self._resample = None
                is_accepted = self._take_token(row, draft[count] if count < len(draft) else None)
            except ResampleNeeded as needed:
                self._resample = _Resample(row, needed.token_ids)
                return
            if not is_accepted or self.is_over:
                break
            self.accepted_tokens += 1
        if not self._needs_logits:
            self._append_forced()

    def prepare(self, min_acceptance: float) -> None:
        """Proposes the next step's draft, and writes its masks."""
        masks, rows = self._masks, self.mask_rows
        draft = self._propose(min_acceptance) if min_acceptance < 1 and not self._resample else []
        masks.extend(rows, 1 + len(draft))
        if self._resample:
            masks.array[rows[0]], self.draft = masks.packed(self._resample.token_ids), ()
            return
        if self._guide and not self._thought:
            self.draft = self._fill_masks(self._guide, draft)
        else:
            masks.array[rows[: 1 + len(draft)]], self.draft = masks.all_but_padding, tuple(draft)
        if not self._thought and (too_few := self._answer.min_tokens - len(self._answer.token_ids)) > 0:
            for row in rows[: min(too_few, 1 + len(self.draft))]:
                masks.mask_eos(row)
        if rule := self._optional_thought:
            masks.array[rows[0]] |= masks.packed(rule.opening[:1])

    def take_events(self) -> list[Event]:
        """The deltas released since the last call, with one chunk for each kind of text."""
        deltas: list[Delta] = [*self._unsent_thought.take()] if self._unsent_thought else []
        if not self._thought:
            self._unsent_thought = None
            deltas += self._answer.take()
        deltas = [*map(self._trace.attached_to, deltas)] if self._trace else deltas
        return [*map(self._with_evidence, deltas)] if self._request.wants_fields else [*deltas]

    def finish(self) -> Finish | Scoring:
        """Call once `is_over`. If fields are still to be assessed, returns the `Scoring` that takes over."""
        assert self._answer.finish
        reason, status, is_withheld = self._answer.finish
        self._proposer.finish()
        counts = len(self.tokens.ids) - self._prompt_length, min(self.num_cached_tokens, self._prompt_length)
        finish = Finish(
            self._choice,
            reason,
            status,
            *counts,
            self._thinking_tokens,
            stopped_by=self._answer.stopped_by,
            is_withheld=is_withheld,
            thought_is_cut=self._thought_is_cut,
        )
        if is_withheld or not (self._request.wants_fields and self._guide):
            return finish
        before = self.tokens.ids[: self._prompt_length + self._thinking_tokens]
        work = assess(finish, self._guide.state, self._answer.text, self._evidence, before, self._job.context)
        return Scoring(self._job, self.tokens, self._masks, self.mask_rows, lambda _: work)

    def _propose(self, min_acceptance: float) -> list[int]:
        limit = self._request.max_tokens - (len(self.tokens.ids) - self._prompt_length) - 1
        if limit <= 0 or self._optional_thought:
            return []
        if self._guide and not self._thought and self._guide.script:
            return self._guide.script_to_draft()[:limit]
        return self._proposer.propose(limit, min_acceptance)

    def _fill_masks(self, guide: Guide, draft: list[int]) -> tuple[int, ...]:
        """Fills the masks of the next token and the draft.

        Returns the part of the draft that got masks in time.
        """
        bitmask, rows, end = self._masks.tensor, self.mask_rows, time.perf_counter() + _DRAFT_MASKS_S
        guide.fill_mask(bitmask, rows[0])
        for count, token_id in enumerate(draft):
            if time.perf_counter() > end:
                return tuple(draft[:count])
            guide.fill_draft_mask(bitmask, rows[count + 1], token_id)
        return tuple(draft)

    def _take_token(self, row: SampledRow, drafted: int | None) -> bool:
        """Decides and applies the token at one position. Returns whether it is the `drafted` token."""
        if (rule := self._optional_thought) and row.sampled == rule.opening[0]:
            self._begin_thought(Thought(rule, self._choice, self._vocabulary))
            self._trace_token("chosen")
            return False
        is_dictated = self._trace is not None and (self._decided is not None or self._is_dictated())
        if self._thought:
            self._think(self._thought, row.sampled)
            is_accepted = self._thought is not None and row.sampled == drafted
        else:
            self._decided = outcome = self._decided or self._decide(row)
            logprob = self._record_logits(outcome, row) if self._needs_logits else None
            self._decided = None
            self._apply(outcome, logprob)
            is_accepted = isinstance(outcome, Accept) and outcome.token_id == drafted
        if self._trace:
            is_forced = is_dictated or self.tokens.ids[-1] != row.sampled
            self._trace_token("forced" if is_forced else "drafted" if is_accepted else "chosen")
        return is_accepted

    def _append_forced(self) -> None:
        """Jump-forward: appends tokens that the grammar forces.

        They need no logits, so one step feeds them all.
        """
        for _ in range(_MAX_FORCED_TOKENS):
            if self._guide is None or self._thought or self.is_over:
                return
            token_id = self._proposer.jump_forward_token()
            if token_id is None or (outcome := self._guide.force(token_id)) is None:
                return
            self._apply(outcome, None)
            self._trace_token("forced")

    def _is_dictated(self) -> bool:
        """Whether the grammar or the guide fixes the next token, whatever the model samples."""
        if (guide := self._guide) is None or self._thought:
            return False
        return (
            bool(guide.script or guide.state.follows_ending)
            or self._proposer.jump_forward_token() is not None
        )

    def _trace_token(self, how: TokenOrigin) -> None:
        if self._trace:
            self._trace.follow(self.tokens.ids, self._prompt_length, how)

    def _decide(self, row: SampledRow) -> Outcome:
        if self._guide is None:
            return End(row.sampled) if row.sampled in self._vocabulary.eos_ids else Accept(row.sampled)
        forced = self._proposer.jump_forward_token()
        return self._guide.advance(
            row.sampled if forced is None else forced, row.best, row if self._looks_ahead else None
        )

    def _record_logits(self, outcome: Outcome, row: SampledRow) -> TokenLogprob | None:
        """Records the token's evidence and returns its logprob, each only if the request asks for it."""
        if isinstance(outcome, Rewind):
            del self._evidence[outcome.length :]
            return None
        logit, top = row.logit(outcome.token_id), self._request.top_logprobs
        if self._request.wants_fields:
            steering = self._guide.steering if self._guide else None
            self._evidence.append(Evidence(logit, row.top_logits, row.log_total, row.sampled, steering))
        return None if top is None else row.token_logprob(outcome.token_id, top, self._vocabulary)

    def _apply(self, outcome: Outcome, logprob: TokenLogprob | None) -> None:
        if isinstance(outcome, Accept):
            self.tokens.ids.append(outcome.token_id)
            self._proposer.observe(outcome.token_id)
            self._answer.append(outcome.token_id, logprob)
        elif isinstance(outcome, Rewind):
            self.rewound_tokens += len(self._answer.token_ids) - outcome.length
            self.tokens.cut(self._prompt_length + self._thinking_tokens + outcome.length)
            self._answer.rewind(outcome.length)
            self._proposer.restart(self._answer.token_ids)
        else:
            # An answer that fills its budget is asked for one more token, only to learn whether the model
            # meant to stop. That token does not count.
            if len(self._answer.token_ids) < self._answer.max_tokens:
                self.tokens.ids.append(outcome.token_id)
            self._answer.release_or_finish(is_over=True)

    @property
    def _optional_thought(self) -> ThinkingRule | None:
        """The thinking rule, if the model may open a thought here: at its first token, with none open yet."""
        is_first = len(self.tokens.ids) == self._prompt_length
        return self._request.thinking if is_first and not self._thought else None

    def _begin_thought(self, thought: Thought) -> None:
        self._thought = self._unsent_thought = thought
        self.tokens.ids += self._thought.token_ids
        self._proposer = Proposer(self._job.context, self._job.prompt, self._thought.token_ids, guide=None)

    def _think(self, thought: Thought, token_id: int) -> None:
        known = len(thought.token_ids)
        thought.advance(token_id)
        self.tokens.ids += thought.token_ids[known:]
        if thought.is_closed:
            self._thought_is_cut = thought.is_cut
            self._begin_answer()
            self._answer.release_or_finish()
        else:
            self._proposer.observe(token_id)

    def _begin_answer(self) -> None:
        """Sets up the guide, the answer and the proposer. Any tokens after the prompt are the thought."""
        request, constraint, context = self._request, self._job.constraint, self._job.context
        thought, self._thought = self.tokens.ids[self._prompt_length :], None
        self._thinking_tokens = len(thought)
        budget = None if request.on_max_tokens == "truncate" else request.max_tokens - len(thought)
        expected_repeats = None
        if constraint and budget is not None and request.on_repetition == "close":
            expected_repeats = ExpectedRepeats(self._job.prompt.text + context.text_of(thought), budget)
        # Reserving tokens for later values would only cut short an answer that is then withheld anyway.
        allowance = 0 if request.on_max_tokens == "withhold" else ALLOWANCE
        self._guide = (
            Guide(constraint, budget, expected_repeats, not request.starts_text, allowance)
            if constraint
            else None
        )
        # A stop string may end a regex part-way, which leaves the look-ahead no whole value to score.
        self._looks_ahead = not (
            constraint and constraint.is_one_value and (request.stop or request.stop_token_ids)
        )
        self._answer = Answer(
            request, self._choice, self._vocabulary, self._guide, len(thought), expected_repeats
        )
        salt = request.adapter, request.cache_salt
        self._proposer = Proposer(context, self._job.prompt, thought, self._guide, salt)

    def _with_evidence(self, delta: Delta) -> Delta:
        if isinstance(delta, Thinking):
            return delta
        start, self._sent_tokens = self._sent_tokens, self._sent_tokens + len(delta.token_ids)
        return replace(delta, evidence=tuple(self._evidence[start : self._sent_tokens]))
