"""Describes a step to the kernels as one array of integers, so that it reaches the GPU in one copy.

Padding is zeros throughout: the kernels skip a token with no `parts` and a task with no `tokens`.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
import torch

from replicas.scheduling.batch import Batch

# Positions that a context must have for each further part that it is split into.
_LEAST_PART = 64
# Programs that an SM should hold at once, so that some compute while others wait for memory.
_PROGRAMS_PER_SM = 3
# Integers in 16 bytes. Triton would compile a kernel anew for each alignment of its pointers.
_ALIGNMENT = 4


@dataclass(frozen=True)
class Tiling:
    """How attention is shared out. A tile is some neighbouring tokens of one span."""

    tokens: int
    """The most in a tile."""
    most_parts: int
    """The most KV splits of one tile's context."""
    spare_tasks: int
    """Extra tasks for splitting long contexts, so that a small batch fills the GPU."""


def tilings(heads: int, kv_heads: int, head_size: int, processors: int) -> tuple[Tiling, Tiling]:
    """Small tiles for decoding and drafts, and large ones for prompts."""
    group, spare_tasks = heads // kv_heads, processors * _PROGRAMS_PER_SM // kv_heads
    # A tile's queries fill the 16 rows of a warp's matrix product, or the 64 of a group of warps.
    rows = 64 if head_size <= 128 else 16  # 64 wider ones would not fit in a T4's shared memory
    return (
        Tiling(max(1, 16 // group), most_parts=64, spare_tasks=spare_tasks),
        Tiling(max(1, rows // group), most_parts=8, spare_tasks=spare_tasks),
    )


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


class Tables(NamedTuple):
    """Packed `AttentionMetadata`, as the kernels see it."""

    token_ids: torch.Tensor
    logit_rows: torch.Tensor
    places: torch.Tensor
    tasks: torch.Tensor
    pages: torch.Tensor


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
                TokenMetadata(positions[row], slots[row], partial, parts) for partial, row in partials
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
        packed = np.zeros(starts[-1] + max(len(batch.pages), 1), np.int32)
        tables: list[np.ndarray | list[int]] = [batch.token_ids, batch.logit_rows, places, tasks, batch.pages]
        for start, table in zip(starts, tables, strict=True):
            packed[start : start + len(table)] = table
        return packed
