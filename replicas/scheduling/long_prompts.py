"""Paces the chunked prefill of long prompts, on a device where a full step would stall decoding.

Work is counted in rows: a step costs `free_rows` for reading the weights, plus one row for each token.
"""

from replicas.scheduling.sequence import Sequence, Span

LONE_AFTER_CHUNKS = 16
"""After this many chunks with no other traffic, a chunk fills the step, which costs less per token."""
REST_FACTOR = 2
"""Other sequences get up to this many rows per row of a chunk, so long prompts keep a third of the work."""
_DOUBLING_POSITION = 2048
"""A token this far into a prompt costs about two rows, since it attends to all before it."""


class LongPromptPacer:
    def __init__(self, chunk_tokens: int, max_step_tokens: int, free_rows: int) -> None:
        self._chunk_tokens = chunk_tokens
        self._max_step_tokens = max_step_tokens
        self._free_rows = free_rows
        self._chunks_alone = LONE_AFTER_CHUNKS
        self._owed_rows = 0.0
        """The rows that other sequences may compute before the next chunk."""

    def budget(self, ready: list[Sequence]) -> int:
        """The tokens that all long prompts together get in the next step."""
        if self._owed_rows > 0 and not all(sequence.is_long for sequence in ready):
            return 0
        # Only short sequences count as other traffic.
        if any(len(sequence.tokens) <= self._max_step_tokens for sequence in ready):
            self._chunks_alone = 0
        return self._chunk_tokens if self._chunks_alone < LONE_AFTER_CHUNKS else self._max_step_tokens

    def count(self, spans: list[Span], running: list[Sequence]) -> None:
        rows = self._free_rows + sum(len(span) * (1 + span.start / _DOUBLING_POSITION) for span in spans)
        if not any(span.sequence.is_long for span in spans):
            self._owed_rows -= rows
            return
        self._chunks_alone += 1
        long = {sequence.group for sequence in running if sequence.is_long}
        others = {sequence.group for sequence in running} - long
        # If no other request is running, the next to arrive is owed the rows.
        self._owed_rows = rows * REST_FACTOR * min(max(len(others), 1) / len(long), 1)
