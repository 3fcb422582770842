"""Paces prompts that are too long for one step, by how long their chunks turn out to take."""

import math
import time

from replicas.scheduling.sequence import Sequence, Span

CHUNK_S = 0.25
LONE_CHUNK_S = 2
"""Larger chunks are cheaper by the token, so they are used once `LONE_AFTER_S` have passed with no others."""
LONE_AFTER_S = 30
MIN_CHUNK_TOKENS = 64
MAX_REST_FACTOR = 2
"""Long prompts get a third of the time at least."""


class LongPrompts:
    def __init__(self, max_step_tokens: int) -> None:
        self._max_step_tokens = max_step_tokens
        self._tokens_per_second = 0.0
        self._others_seen_at = -math.inf
        self._owed_s = 0.0
        """How long the others may run before the next chunk."""
        self._step = 0.0, 0
        """When it began, and its tokens if it has a chunk."""

    @property
    def chunk_tokens(self) -> int:
        """For all of them together."""
        is_lone = time.perf_counter() - self._others_seen_at > LONE_AFTER_S
        return self._tokens_within(LONE_CHUNK_S if is_lone else CHUNK_S)

    @property
    def must_yield(self) -> bool:
        return self._owed_s > 0

    def begin_step(self, spans: list[Span]) -> None:
        has_chunk = any(span.sequence.is_long for span in spans)
        self._step = time.perf_counter(), has_chunk * sum(map(len, spans))

    def end_step(self, running: list[Sequence]) -> None:
        began, tokens = self._step
        now = time.perf_counter()
        long = {sequence.group for sequence in running if sequence.is_long}
        others = {sequence.group for sequence in running} - long
        # The answer to a long prompt is no sign that others will come.
        if (long and others) or any(len(each.tokens) <= self._max_step_tokens for each in running):
            self._others_seen_at = now
        if not tokens:
            self._owed_s -= now - began
            return
        self._tokens_per_second = tokens / (now - began)
        # With no others yet, the time is owed to whoever comes next.
        share = MAX_REST_FACTOR * min(max(len(others), 1) / max(len(long), 1), 1)
        is_slow_device = self._tokens_within(CHUNK_S) < self._max_step_tokens
        self._owed_s = (now - began) * share * is_slow_device

    def _tokens_within(self, seconds: float) -> int:
        return min(max(int(self._tokens_per_second * seconds), MIN_CHUNK_TOKENS), self._max_step_tokens)
