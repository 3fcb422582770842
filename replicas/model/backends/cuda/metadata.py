"""Describes a step to the kernels as one array of integers, so that it reaches the GPU in one copy.

Padding is zeros throughout: the kernels skip a token with no `parts` and a task with no `tokens`.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import torch

from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import Batch

# Positions that a context must have for each further part that it is split into.
_LEAST_PART = 64
# Programs that an SM should hold at once, so that some compute while others wait for memory.
_PROGRAMS_PER_SM = 3
# Integers in 16 bytes. Triton would compile a kernel anew for each alignment of its pointers.
_ALIGNMENT = 4
# The rows of a warp's matrix product, which a tile's queries fill.
_WARP_ROWS = 16


@dataclass(frozen=True)
class Tiling:
    """How attention is shared out. A tile is some neighbouring tokens of one span."""

    tokens: int
    """The most in a tile."""
    most_parts: int
    """The most KV splits of one tile's context."""
    spare_tasks: int
    """Extra tasks for splitting long contexts, so that a small batch fills the GPU."""


def tilings(specs: list[AttentionSpec], processors: int) -> tuple[Tiling, Tiling]:
    """Small tiles for decoding and drafts, and large ones for prompts. They suit all of a model's layers."""
    spare_tasks = processors * _PROGRAMS_PER_SM // max(spec.heads // stacked_heads(spec) for spec in specs)
    small = min(_WARP_ROWS // stacked_heads(spec) for spec in specs)
    large = min(_most_rows(spec) // stacked_heads(spec) for spec in specs)
    return (
        Tiling(max(1, small), most_parts=64, spare_tasks=spare_tasks),
        Tiling(large, most_parts=8, spare_tasks=spare_tasks),
    )


def stacked_heads(spec: AttentionSpec) -> int:
    """How many of the query heads that share a key head one program takes."""
    group = spec.heads // spec.kv_heads
    return max(count for count in range(1, _most_rows(spec) + 1) if group % count == 0)


def _most_rows(spec: AttentionSpec) -> int:
    # A group of four warps has four times the rows, but wider ones would not fit in a T4's shared memory.
    return 4 * _WARP_ROWS if spec.head_size <= 128 else _WARP_ROWS


class Task(NamedTuple):
    """One tile's attention to one part of its context. The kernels read these fields by position."""

    first_row: int
    tokens: int
    first_position: int
    first_page: int
    """Where the sequence's pages start among the step's."""
    part: int
    parts: int


class TokenMetadata(NamedTuple):
    """Where one token belongs. The kernels read these fields by position."""

    position: int
    slot: int
    first_partial: int
    """Its row in the results of its first task. Each task has `Tiling.tokens` rows."""
    parts: int
    window_slot: int
    long_rope: int
    rope_position: int
    horizon: int


class Tables(NamedTuple):
    """Packed `AttentionMetadata`, as the kernels see it."""

    token_ids: torch.Tensor
    logit_rows: torch.Tensor
    places: torch.Tensor
    tasks: torch.Tensor
    pages: torch.Tensor
    """Pairs: a page, and the one that stands for it in window layers."""


@dataclass(frozen=True)
class Capacity:
    """The shape that a batch is padded to. Pages come last, so there may be any number of them."""

    tokens: int
    logits: int
    tasks: int

    @property
    def lengths(self) -> tuple[int, ...]:
        return (
            self.tokens,
            self.logits,
            self.tokens * len(TokenMetadata._fields),
            self.tasks * len(Task._fields),
        )

    @property
    def starts(self) -> list[int]:
        """Of each of the `Tables`."""
        return [0, *accumulate(length + -length % _ALIGNMENT for length in self.lengths)]

    def unpack(self, packed: torch.Tensor) -> Tables:
        *starts, pages_start = self.starts
        token_ids, logit_rows, places, tasks = (
            packed[start : start + length] for start, length in zip(starts, self.lengths, strict=True)
        )
        places, tasks = places.view(self.tokens, -1), tasks.view(self.tasks, -1)
        return Tables(token_ids, logit_rows, places, tasks, packed[pages_start:])


class AttentionMetadata:
    """A batch, with its attention cut into tasks."""

    def __init__(self, batch: Batch, tiling: Tiling) -> None:
        self.places: list[TokenMetadata] = []
        self.tasks: list[Task] = []
        self._batch = batch
        positions, slots = batch.positions.tolist(), batch.slots.tolist()
        window_slots, long_rope = batch.window_slots.tolist(), batch.long_rope.tolist()
        rope_positions, horizons = batch.rope_positions.tolist(), batch.horizons.tolist()
        spans = zip(pairwise(batch.query_starts.tolist()), batch.page_starts.tolist(), strict=True)
        tiles = [
            (range(row, min(row + tiling.tokens, stop)), first_page)
            for (start, stop), first_page in spans
            for row in range(start, stop, tiling.tokens)
        ]
        contexts = [positions[rows[-1]] + 1 for rows, _ in tiles]
        all_contexts = sum(contexts)
        for (rows, first_page), context in zip(tiles, contexts, strict=True):
            fair_share = tiling.spare_tasks * context // all_contexts
            parts = max(1, min(fair_share, ceil(context / _LEAST_PART), tiling.most_parts))
            partials = enumerate(rows, len(self.tasks) * tiling.tokens)
            self.places += (
                TokenMetadata(
                    positions[row],
                    slots[row],
                    partial,
                    parts,
                    window_slots[row],
                    long_rope[row],
                    rope_positions[row],
                    horizons[row],
                )
                for partial, row in partials
            )
            self.tasks += (
                Task(rows[0], len(rows), positions[rows[0]], first_page, part, parts) for part in range(parts)
            )

    @property
    def least_capacity(self) -> Capacity:
        """Never empty, so that no kernel is launched on nothing."""
        return Capacity(*(max(len(table), 1) for table in (self.places, self._batch.logit_rows, self.tasks)))

    def pack(self, capacity: Capacity) -> np.ndarray:
        batch, starts = self._batch, capacity.starts
        places = [field for place in self.places for field in place]
        tasks = [field for task in self.tasks for field in task]
        pages = np.stack((batch.pages, batch.window_pages), axis=1).ravel()
        packed = np.zeros(starts[-1] + max(len(pages), 1), np.int32)
        tables: list[np.ndarray | list[int]] = [batch.token_ids, batch.logit_rows, places, tasks, pages]
        for start, table in zip(starts, tables, strict=True):
            packed[start : start + len(table)] = table
        return packed
