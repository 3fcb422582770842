"""Decides what each step feeds: it shares a token budget among the sequences that are ready."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from replicas.scheduling.long_prompts import LongPromptPacer
from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Group, Sequence, Span
from replicas.scheduling.slots import Slots

_FEW_TOKENS = 16
"""A sequence with no more uncomputed tokens than this counts as decoding, and goes before prefills."""


class StepLimits(NamedTuple):
    sequences: int
    tokens: int
    logit_rows: int
    free_rows: int
    """The rows that a step computes almost for free, because it is memory-bound.

    When other requests are ready, one request's choices get this many rows, or as many as all the others.
    """
    long_prompt_tokens: int | None = None
    """If set, prompts that need several steps share chunks of this size, and pause between chunks."""


class Scheduler:
    def __init__(self, pool: PagePool, limits: StepLimits, share_prefill: bool = True) -> None:
        self._pool = pool
        self._limits = limits
        self._slots = Slots(pool, limits.sequences, share_prefill)
        chunk = limits.long_prompt_tokens
        self._long_prompts = LongPromptPacer(chunk, limits.tokens, limits.free_rows) if chunk else None
        self._step = 0
        self._crowded_out: set[Sequence] = set()
        """Sequences whose image did not fit beside the last step's decodes.

        They go first in the next step.
        """

    @property
    def running(self) -> list[Sequence]:
        return self._slots.running

    def add(self, sequence: Sequence) -> None:
        self._slots.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._slots.remove(sequence)

    def schedule(self, ahead: Mapping[Sequence, int] = {}) -> list[Span]:
        """`ahead` maps each sequence that may run ahead of its verdict to its newest token's logit row."""
        self._admit()
        self._step += 1
        ready = [sequence for sequence in self.running if sequence.is_ready or sequence in ahead]
        first, self._crowded_out = self._crowded_out, set()
        ready.sort(
            key=lambda each: (each not in first, each.num_uncomputed_tokens > _FEW_TOKENS, each.last_step)
        )
        rows_left, budget = self._rows_by_group(ready), self._limits.tokens
        long_budget = self._long_prompts.budget(ready) if self._long_prompts else budget
        spans: list[Span] = []
        for sequence in ready:
            if not rows_left[sequence.group]:
                continue
            if sequence.is_ready:
                span = self._known_span(sequence, budget, long_budget if sequence.is_long else budget, spans)
            else:
                span = self._span_ahead(sequence, ahead[sequence]) if budget else None
            if span is not None:
                spans.append(span)
                budget -= (length := len(span.token_ids))
                long_budget -= length * sequence.is_long
                rows_left[sequence.group] -= 1
        self._add_drafts(spans, budget)
        if self._long_prompts and spans:
            self._long_prompts.count(spans, self.running)
        return spans

    def commit(self, spans: list[Span]) -> None:
        """Records that the model has been fed `spans`. Draft tokens do not count as computed yet."""
        for span in spans:
            sequence = span.sequence
            sequence.last_step = self._step
            if not span.is_ahead:
                sequence.num_computed_tokens = span.known_stop
                self._pool.publish(sequence)
            sequence.listed_pages = len(sequence.page_keys)
            if span.logits:
                sequence.is_ready = sequence.is_long = False
                sequence.unverified_token_ids = span.draft if self._pool.keeps_drafts else ()

    def confirm(self, sequence: Sequence, token_id: int) -> None:
        """Applies a verdict that accepted the token fed ahead, so the logits after it may be sampled."""
        sequence.tokens.append(token_id)
        sequence.num_computed_tokens += 1
        sequence.unverified_token_ids = ()
        self._pool.publish(sequence)

    def advance(self, sequence: Sequence, keep: int, token_ids: list[int]) -> None:
        """Applies a verdict: keeps the first `keep` tokens, appends `token_ids`, and makes the sequence
        ready.
        """
        if keep < len(sequence.tokens):
            del sequence.tokens[keep:]
            sequence.rewinds += 1
            sequence.num_computed_tokens, sequence.unverified_token_ids = (
                min(sequence.num_computed_tokens, keep),
                (),
            )
        sequence.tokens += token_ids
        for speculated, token_id in zip(sequence.unverified_token_ids, token_ids, strict=False):
            if speculated != token_id:
                break
            sequence.num_computed_tokens += 1
        sequence.is_ready, sequence.unverified_token_ids = True, ()
        if not sequence.pages:
            return
        if self._pool.rewind(sequence):
            self._pool.publish(sequence)
        else:
            self._slots.preempt(sequence)
        sequence.is_long |= sequence.num_uncomputed_tokens > self._limits.tokens

    def _admit(self) -> None:
        self._slots.grow()
        for sequence in self._slots.admit():
            sequence.last_step = self._step
            sequence.is_long = sequence.num_uncomputed_tokens > self._limits.tokens
            if sequence.num_cached_tokens is None:
                sequence.num_cached_tokens = sequence.num_computed_tokens

    def _known_span(self, sequence: Sequence, budget: int, share: int, earlier: list[Span]) -> Span | None:
        """A span of up to `share` tokens. To feed an image whole, it may use all of the step's `budget`."""
        start, length = sequence.num_computed_tokens, min(self._pool.span_limit(sequence), budget, share)
        if length > 0 and sequence.images and (block := sequence.block_around(start + length)):
            fits = block.start <= start and block.stop - start <= budget
            length = (block.stop if fits else block.start) - start
            if length <= 0 and all(len(span) <= _FEW_TOKENS for span in earlier):
                self._crowded_out.add(sequence)
        if length <= 0:
            return None
        token_ids = tuple(sequence.tokens[start : start + length])
        self._pool.prepare(
            span := Span(sequence, start, token_ids, logits=int(length == sequence.num_uncomputed_tokens))
        )
        return span

    def _span_ahead(self, sequence: Sequence, row: int) -> Span | None:
        # A sequence with uncomputed tokens was preempted after it was sampled.
        if sequence.num_uncomputed_tokens or not self._pool.prepare_draft(sequence, 1):
            return None
        return Span(sequence, sequence.num_computed_tokens, (~row,), logits=1)

    def _add_drafts(self, spans: list[Span], spare_tokens: int) -> None:
        """Drafts get the token budget that is left over. No sequence is preempted to make room for one."""
        if not (
            drafting := [span for span in spans if span.sequence.spec_token_ids and span.sequence.is_ready]
        ):
            return
        choices = Counter(span.sequence.group for span in spans if span.logits)
        decoding, free_rows = choices.total(), self._limits.free_rows
        room = min(spare_tokens, self._limits.logit_rows - decoding)
        # When it shares the step, a request with several choices drafts only within the free rows.
        shares = {group: free_rows if 1 < count < decoding else room for group, count in choices.items()}
        for span in (span for span in drafting if span.logits):
            sequence = span.sequence
            draft = sequence.spec_token_ids[: min(room, shares[sequence.group])]
            if draft and self._pool.prepare_draft(sequence, len(draft)):
                span.token_ids += draft
                span.logits += len(draft)
                room -= len(draft)
                shares[sequence.group] -= len(draft)

    def _rows_by_group(self, ready: list[Sequence]) -> dict[Group, int]:
        return {
            group: count if count == len(ready) else max(self._limits.free_rows, len(ready) - count)
            for group, count in Counter([sequence.group for sequence in ready]).items()
        }
