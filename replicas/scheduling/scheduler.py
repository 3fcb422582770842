"""Decides what each step feeds: it shares a token budget among the sequences that have a slot."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from os.path import commonprefix

from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Group, Sequence, Span
from replicas.scheduling.slots import Slots

_FEW_TOKENS = 16
"""A sequence with no more to feed goes before the prompts."""


class Scheduler:
    def __init__(
        self,
        pool: PagePool,
        max_batch_size: int,
        max_step_tokens: int,
        share_prefill: bool = True,
        free_rows: int | None = None,
    ) -> None:
        """Beside others, one request's choices get `free_rows` of a step, or as many as all the others."""
        self._pool = pool
        self._slots = Slots(pool, max_batch_size, share_prefill)
        self._max_step_tokens = max_step_tokens
        self._free_rows = free_rows or max_batch_size
        self._step = 0
        self._crowded_out: set[Sequence] = set()
        """Those whose image did not fit what decodes left of the last step. They go first in the next."""

    @property
    def running(self) -> list[Sequence]:
        return self._slots.running

    def add(self, sequence: Sequence) -> None:
        self._slots.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._slots.remove(sequence)

    def rewind(self, sequence: Sequence, length: int) -> None:
        """Cuts a running sequence back to `length` tokens, and its share of the KV cache with it."""
        del sequence.tokens[length:]
        if not self._pool.rewind(sequence):
            self._slots.preempt(sequence)
        sequence.is_long |= sequence.unfed > self._max_step_tokens

    def redirect(self, sequence: Sequence, tokens: list[int]) -> None:
        """Gives a sequence other tokens, and keeps what it has cached of their start."""
        kept = len(commonprefix([sequence.tokens, tokens]))  # noqa: RUF071 (these are not file paths)
        sequence.tokens[:] = tokens
        if sequence.pages:
            self.rewind(sequence, min(kept + 1, len(tokens)))
            sequence.tokens[:] = tokens

    def schedule(self, skipped: Container[Sequence] = (), long_tokens: int | None = None) -> list[Span]:
        """A sequence in `skipped` keeps its slot, but is not fed. Long prompts share `long_tokens`."""
        self._admit()
        self._step += 1
        ready = [sequence for sequence in self.running if sequence not in skipped]
        rows_left = self._rows_by_group(ready)
        budget, long_budget = self._max_step_tokens, long_tokens or self._max_step_tokens
        spans: list[Span] = []
        first, self._crowded_out = self._crowded_out, set()
        for sequence in sorted(
            ready, key=lambda each: (each not in first, each.unfed > _FEW_TOKENS, each.last_step)
        ):
            length = min(self._pool.span_limit(sequence), budget, long_budget if sequence.is_long else budget)
            if length > 0 and (block := sequence.block_around(sequence.cached + length)):
                fits = block.start <= sequence.cached and block.stop - sequence.cached <= budget
                length = (block.stop if fits else block.start) - sequence.cached
                if length <= 0 and all(len(span) <= _FEW_TOKENS for span in spans):
                    self._crowded_out.add(sequence)
            if length > 0 and rows_left[sequence.group]:
                token_ids = tuple(sequence.tokens[sequence.cached : sequence.cached + length])
                spans.append(Span(sequence, sequence.cached, token_ids, logits=int(length == sequence.unfed)))
                self._pool.prepare(spans[-1])
                budget -= length
                long_budget -= length * sequence.is_long
                rows_left[sequence.group] -= 1
        return spans

    def with_draft(self, span: Span, draft: list[int]) -> Span:
        """Adds a draft to a span that reaches its sequence's end. No one is preempted to make room for it."""
        if not draft or not self._pool.prepare_draft(span.sequence, len(draft)):
            return span
        return replace(span, token_ids=(*span.token_ids, *draft), logits=1 + len(draft))

    def commit(self, spans: list[Span]) -> None:
        """Records that the model has been fed the known tokens of `spans`."""
        for span in spans:
            span.sequence.cached = span.known_stop
            span.sequence.last_step = self._step
            span.sequence.is_long &= not span.logits
            self._pool.publish(span.sequence)

    def commit_drafted(self, sequence: Sequence) -> None:
        """Records that the sequence's newest token has been fed already, as part of a draft."""
        if self._pool.keeps_drafts:
            sequence.cached += 1
            self._pool.publish(sequence)

    def _admit(self) -> None:
        self._slots.grow()
        for sequence in self._slots.admit():
            sequence.last_step, sequence.is_long = self._step, sequence.unfed > self._max_step_tokens
            if sequence.reused is None:
                sequence.reused = sequence.cached

    def _rows_by_group(self, ready: list[Sequence]) -> dict[Group, int]:
        return {
            group: count if count == len(ready) else max(self._free_rows, len(ready) - count)
            for group, count in Counter(sequence.group for sequence in ready).items()
        }
