"""Decides what each step feeds: first come, first served, within a batch size and a token budget."""

from collections import deque
from collections.abc import Container
from dataclasses import replace

from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Sequence, Span


class Scheduler:
    """Every sequence must fit the pool by itself. The oldest one then always makes progress."""

    def __init__(
        self, pool: PagePool, max_batch_size: int, max_step_tokens: int, share_prefill: bool = True
    ) -> None:
        self._share_prefill = share_prefill
        self._pool = pool
        self._max_batch_size = max_batch_size
        self._max_step_tokens = max_step_tokens
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []  # oldest first

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        (self._running if sequence in self._running else self._waiting).remove(sequence)
        self._pool.release(sequence)

    def rewind(self, sequence: Sequence, length: int) -> None:
        """Cuts a running sequence back to `length` tokens, and its share of the KV cache with it."""
        del sequence.tokens[length:]
        self._pool.rewind(sequence)

    def schedule(self, throttled: Container[Sequence] = ()) -> list[Span]:
        """A sequence in `throttled` keeps its place and its pages, but is not fed."""
        spans: list[Span] = []
        budget, passed = self._max_step_tokens, 0
        while budget and (len(spans) + passed < len(self._running) or self._admit_next()):
            sequence = self._running[len(spans) + passed]
            if sequence in throttled:
                passed += 1
                continue
            if not self._pool.grow(sequence):
                self._preempt_youngest()
                continue
            unfed = len(sequence.tokens) - sequence.cached
            token_ids = tuple(sequence.tokens[sequence.cached : sequence.cached + budget])
            span = Span(sequence, sequence.cached, token_ids, logits=int(len(token_ids) == unfed))
            spans.append(span)
            budget -= len(span)
        return spans

    def with_draft(self, span: Span, draft: list[int]) -> Span:
        """Adds a draft to a span that reaches its sequence's end. No one is preempted to make room for it."""
        if not draft or not self._pool.grow(span.sequence, len(draft)):
            return span
        return replace(span, token_ids=(*span.token_ids, *draft), logits=1 + len(draft))

    def commit(self, spans: list[Span]) -> None:
        """Records that the model has been fed the known tokens of `spans`."""
        for span in spans:
            span.sequence.cached = span.stop - len(span.draft)
            self._pool.publish(span.sequence)

    def commit_drafted(self, sequence: Sequence) -> None:
        """Records that the sequence's newest token has been fed already, as part of a draft."""
        sequence.cached += 1
        self._pool.publish(sequence)

    def _admit_next(self) -> bool:
        if not self._waiting or len(self._running) == self._max_batch_size:
            return False
        sequence = self._waiting[0]
        # If a running sequence is about to cache the same prefix, waiting a step beats computing it twice.
        if self._share_prefill and any(
            self._pool.is_about_to_cache(each, sequence) for each in self._running
        ):
            return False
        if not self._pool.admit(sequence):
            return False
        if sequence.reused is None:
            sequence.reused = sequence.cached
        self._running.append(self._waiting.popleft())
        return True

    def _preempt_youngest(self) -> None:
        # It keeps its tokens, so resuming is an ordinary prefill, mostly from the prefix cache.
        sequence = self._running.pop()
        self._pool.release(sequence)
        self._waiting.appendleft(sequence)
