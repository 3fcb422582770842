"""Snapshots of recurrent state, which unlike a KV cache cannot be rewound.

No snapshot is written twice. A span reads the snapshot at its start, and writes a new one at the end of its
known tokens. So the last span can always be fed again, and a draft leaves no trace. A snapshot at a page
boundary joins the prefix cache.
"""

from replicas.scheduling.blocks import BlockAllocator
from replicas.scheduling.sequence import Sequence

SNAPSHOTS_HELD = 2
"""A running sequence holds the snapshot that its last span read, and the one that it wrote."""


class Snapshots:
    def __init__(self, count: int, page_size: int) -> None:
        self._blocks = BlockAllocator(count)
        self._page_size = page_size
        self._branch_points: dict[Sequence, set[int]] = {}
        """For each running sequence, the positions where other prompts are likely to branch off."""

    @property
    def use(self) -> float:
        return SNAPSHOTS_HELD * len(self._branch_points) / self._blocks.count

    def has_room(self, sequence: Sequence, pages: int) -> bool:
        running = len(self._branch_points) + (sequence not in self._branch_points)
        return SNAPSHOTS_HELD * running <= self._blocks.count

    def resumable(self, keys: list[bytes]) -> set[int]:
        """The prefix lengths, in pages of `keys`, at which a snapshot is cached."""
        return {count for count, key in enumerate(keys, 1) if key in self._blocks}

    def resume(self, sequence: Sequence, pages_seen_before: int) -> None:
        if sequence.page_keys:
            sequence.snapshots = {sequence.num_computed_tokens: self._blocks.share(sequence.page_keys[-1])}
        # Branch points: where this prompt leaves the cached prefix, and where a repeat or a next turn would
        # resume.
        pages = pages_seen_before, (len(sequence.tokens) - 1) // self._page_size
        self._branch_points[sequence] = {
            sequence.num_computed_tokens,
            *(count * self._page_size for count in pages),
        }

    def span_limit(self, sequence: Sequence) -> int:
        """Ends the span at the next branch point, so that a snapshot is taken there."""
        ahead = (
            mark - sequence.num_computed_tokens
            for mark in self._branch_points[sequence]
            if mark > sequence.num_computed_tokens
        )
        return min([sequence.num_uncomputed_tokens, *ahead])

    def prepare(self, sequence: Sequence, known_stop: int) -> None:
        self._drop(
            sequence,
            [position for position in sequence.snapshots if position != sequence.num_computed_tokens],
        )
        sequence.snapshots[known_stop] = self._blocks.take()

    def publish(self, sequence: Sequence, index: int) -> None:
        if sequence.num_computed_tokens == (index + 1) * self._page_size:
            self._blocks.publish(sequence.snapshots[sequence.num_computed_tokens], sequence.page_keys[index])

    def rewind(self, sequence: Sequence) -> None:
        """Rolls back to the latest snapshot that the sequence still holds, or else to its start."""
        self._drop(
            sequence, [position for position in sequence.snapshots if position > sequence.num_computed_tokens]
        )
        sequence.num_computed_tokens = max(sequence.snapshots, default=0)

    def release(self, sequence: Sequence) -> None:
        self._drop(sequence, list(sequence.snapshots))
        self._branch_points.pop(sequence, None)

    def _drop(self, sequence: Sequence, positions: list[int]) -> None:
        for position in positions:
            # Other snapshots serve only a rewind or a preemption, and are so many that they would evict
            # these.
            is_branch_point = position in self._branch_points[sequence]
            self._blocks.release(sequence.snapshots.pop(position), evict_first=not is_branch_point)
