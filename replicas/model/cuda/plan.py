"""Describes a step to the kernels as one array of integers, so that it reaches the GPU in one copy.

Padding is zeros throughout: the kernels skip a token with no `parts` and a task with no `tokens`.
"""

from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import NamedTuple

import numpy as np
import torch

from replicas.scheduling.sequence import Span

# Positions that a context must have for each further part that it is split into.
_LEAST_PART = 64
# Programs that a processor should hold at once, so that some compute while others wait for memory.
_PROGRAMS_A_PROCESSOR = 3
# Integers in 16 bytes. Triton would compile a kernel anew for each alignment of its pointers.
_ALIGNMENT = 4


@dataclass(frozen=True)
class Tiling:
    """How attention is shared out. A tile is some neighbouring tokens of one span."""

    tokens: int
    """The most in a tile."""
    most_parts: int
    """That a tile's context is split into."""
    spare_tasks: int
    """Beyond one for each tile. They let a few long contexts fill the GPU."""


def tilings(heads: int, kv_heads: int, processors: int) -> tuple[Tiling, Tiling]:
    """Small tiles for decoding and drafts, and large ones for prompts."""
    group, spare_tasks = heads // kv_heads, processors * _PROGRAMS_A_PROCESSOR // kv_heads
    # A tile's queries fill the 16 rows of a warp's matrix product, or the 64 of a group of warps.
    return (
        Tiling(max(1, 16 // group), most_parts=64, spare_tasks=spare_tasks),
        Tiling(max(1, 64 // group), most_parts=8, spare_tasks=spare_tasks),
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


class Place(NamedTuple):
    """Where one token belongs. The kernels read these fields by position."""

    position: int
    slot: int
    first_partial: int
    """Its row in the results of its first task. Each task has `Tiling.tokens` rows."""
    parts: int


class Tables(NamedTuple):
    """A packed plan, as the kernels see it."""

    token_ids: torch.Tensor
    logit_rows: torch.Tensor
    places: torch.Tensor
    tasks: torch.Tensor
    pages: torch.Tensor


@dataclass(frozen=True)
class Capacity:
    """The shape that a plan is padded to. Pages come last, so there may be any number of them."""

    tokens: int
    logits: int
    tasks: int

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.tokens, self.logits, self.tokens * len(Place._fields), self.tasks * len(Task._fields)

    @property
    def starts(self) -> list[int]:
        """Of each of the `Tables`."""
        return [0, *accumulate(length + -length % _ALIGNMENT for length in self.lengths)]

    def unpack(self, packed: torch.Tensor) -> Tables:
        *starts, pages_start = self.starts
        token_ids, logit_rows, places, tasks = (
            packed[start : start + length] for start, length in zip(starts, self.lengths, strict=True)
        )
        return Tables(
            token_ids,
            logit_rows,
            places.view(self.tokens, -1),
            tasks.view(self.tasks, -1),
            packed[pages_start:],
        )


class Plan:
    def __init__(self, spans: list[Span], page_size: int, tiling: Tiling) -> None:
        self.token_ids: list[int] = []
        self.logit_rows: list[int] = []
        self.places: list[Place] = []
        self.tasks: list[Task] = []
        self.pages: list[int] = []
        self._page_size = page_size
        self._tiling = tiling
        self._all_contexts = sum(tile.stop for span in spans for tile in self._tiles(span))
        for span in spans:
            for tile in self._tiles(span):
                self._add_tile(tile, span.sequence.pages)
            self.token_ids += span.token_ids
            self.logit_rows += range(len(self.token_ids) - span.logits, len(self.token_ids))
            self.pages += span.sequence.pages[: ceil(span.stop / page_size)]

    @property
    def least_capacity(self) -> Capacity:
        """Never empty, so that no kernel is launched on nothing."""
        return Capacity(max(len(self.token_ids), 1), max(len(self.logit_rows), 1), max(len(self.tasks), 1))

    def pack(self, capacity: Capacity) -> np.ndarray:
        places = [field for place in self.places for field in place]
        tasks = [field for task in self.tasks for field in task]
        starts = capacity.starts
        packed = np.zeros(starts[-1] + max(len(self.pages), 1), np.int32)
        for start, table in zip(
            starts, (self.token_ids, self.logit_rows, places, tasks, self.pages), strict=True
        ):
            packed[start : start + len(table)] = table
        return packed

    def _tiles(self, span: Span) -> list[range]:
        size = self._tiling.tokens
        return [range(start, min(start + size, span.stop)) for start in range(span.start, span.stop, size)]

    def _add_tile(self, positions: range, pages: list[int]) -> None:
        tiling, context = self._tiling, positions.stop
        fair_share = tiling.spare_tasks * context // self._all_contexts
        parts = max(1, min(fair_share, ceil(context / _LEAST_PART), tiling.most_parts))
        first_row, first_partial = len(self.places), len(self.tasks) * tiling.tokens
        self.tasks += (
            Task(first_row, len(positions), positions.start, len(self.pages), part, parts)
            for part in range(parts)
        )
        for partial, position in enumerate(positions, first_partial):
            page, offset = divmod(position, self._page_size)
            self.places.append(Place(position, pages[page] * self._page_size + offset, partial, parts))
