"""Paces prompts that are too long for one step, by how long their chunks turn out to take."""

import time

from replicas.scheduling.sequence import Sequence, Span

CHUNK_S = 0.25
MIN_CHUNK_TOKENS = 64
"""Smaller chunks would spend their time reading the weights."""
MAX_REST_FACTOR = 2
"""Long prompts get a third of the time at least."""


class LongPrompts:
    def __init__(self, max_step_tokens: int) -> None:
        self.chunk_tokens = min(MIN_CHUNK_TOKENS, max_step_tokens)
        """For all of them together."""
        self._max_step_tokens = max_step_tokens
        self._owed_s = 0.0
        """How long the others may run before the next chunk."""
        self._step = 0.0, 0
        """When it began, and its tokens if it has a chunk."""

    @property
    def must_yield(self) -> bool:
        return self._owed_s > 0

    def begin_step(self, spans: list[Span]) -> None:
        has_chunk = any(span.sequence.is_long for span in spans)
        self._step = time.perf_counter(), has_chunk * sum(map(len, spans))

    def end_step(self, running: list[Sequence]) -> None:
        """Where a whole step's tokens take less than `CHUNK_S`, nothing is paced."""
        began, tokens = self._step
        seconds = time.perf_counter() - began
        if not tokens:
            self._owed_s -= seconds
            return
        fitting = int(tokens * CHUNK_S / seconds)
        self.chunk_tokens = min(max(fitting, MIN_CHUNK_TOKENS), self._max_step_tokens)
        long = {sequence.group for sequence in running if sequence.is_long}
        others = {sequence.group for sequence in running} - long
        # With no others yet, the time is owed to whoever comes next.
        share = min(MAX_REST_FACTOR * max(len(others), 1) / max(len(long), 1), MAX_REST_FACTOR)
        self._owed_s = seconds * share if self.chunk_tokens < self._max_step_tokens else 0
