"""Describes a step to the kernels as one array of integers, so that it reaches the GPU in one copy.

Padding is zeros throughout: the kernels skip a row whose `is_token` is 0, and a task with no `tokens`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import Batch, ranges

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
    suits_prompts: bool


def tilings(specs: list[AttentionSpec], processors: int) -> tuple[Tiling, Tiling]:
    """Small tiles for decoding and drafts, and large ones for prompts. They suit all of a model's layers."""
    spare_tasks = processors * _PROGRAMS_PER_SM // max(spec.heads // stacked_heads(spec) for spec in specs)
    small = min(_WARP_ROWS // stacked_heads(spec) for spec in specs)
    large = min(_most_rows(spec) // stacked_heads(spec) for spec in specs)
    return (
        Tiling(max(1, small), most_parts=64, spare_tasks=spare_tasks, suits_prompts=False),
        Tiling(large, most_parts=8, spare_tasks=spare_tasks, suits_prompts=True),
    )


def stacked_heads(spec: AttentionSpec) -> int:
    """How many of the query heads that share a key head one program takes."""
    group = spec.heads // spec.kv_heads
    return max(count for count in range(1, _most_rows(spec) + 1) if group % count == 0)


def _most_rows(spec: AttentionSpec) -> int:
    # A group of four warps has four times the rows, but wider ones would not fit in a T4's shared memory.
    return 4 * _WARP_ROWS if spec.head_size <= 128 else _WARP_ROWS


class Task(NamedTuple):
    """One tile's attention to one part of its context. The kernels read these fields by position.

    Tiles with the longest contexts come first. So a launch does not end on its slowest tasks, and the split
    tiles are all within the first `Tiling.spare_tasks` tasks.
    """

    first_row: int
    tokens: int
    first_position: int
    first_page: int
    """Where the sequence's pages start in the page table."""
    part: int
    parts: int


class TokenMetadata(NamedTuple):
    """Where one token belongs. The kernels read these fields by position."""

    position: int
    slot: int
    is_token: int
    """0 in a row of padding."""
    window_slot: int
    long_rope: int
    rope_position: int
    horizon: int
    adapter_index: int


class Tables(NamedTuple):
    """Packed `AttentionMetadata`, as the kernels see it."""

    token_ids: torch.Tensor
    logit_rows: torch.Tensor
    places: torch.Tensor
    tasks: torch.Tensor
    scan: torch.Tensor
    """The tables of a recurrent model's rounds."""


@dataclass(frozen=True)
class Capacity:
    """The shape that a batch is padded to. The scan's tables come last, so they may have any size."""

    tokens: int
    logits: int
    tasks: int

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        return (
            self.tokens,
            self.logits,
            self.tokens * len(TokenMetadata._fields),
            self.tasks * len(Task._fields),
        )

    @cached_property
    def starts(self) -> list[int]:
        """Of each of the `Tables`."""
        return [0, *accumulate(length + -length % _ALIGNMENT for length in self.lengths)]

    @property
    def has_all_logits(self) -> bool:
        """Then each token's logits stand in its own row: adapters tell the two kinds of rows by count."""
        return self.logits == self.tokens

    def unpack(self, packed: torch.Tensor) -> Tables:
        *starts, scan_start = self.starts
        token_ids, logit_rows, places, tasks = (
            packed[start : start + length] for start, length in zip(starts, self.lengths, strict=True)
        )
        places, tasks = places.view(self.tokens, -1), tasks.view(self.tasks, -1)
        return Tables(token_ids, logit_rows, places, tasks, packed[scan_start:])


class AttentionMetadata:
    """A batch, with its attention cut into tasks."""

    def __init__(
        self, batch: Batch, page_starts: np.ndarray, tiling: Tiling, adapter_indices: np.ndarray | None = None
    ) -> None:
        self._batch = batch
        tiles = -(-batch.query_lengths // tiling.tokens)
        span = np.arange(len(tiles)).repeat(tiles)
        first_rows = batch.query_starts[span] + tiling.tokens * ranges(np.zeros_like(tiles), tiles)
        tokens = np.minimum(batch.query_starts[span + 1] - first_rows, tiling.tokens)
        first_positions = batch.positions[first_rows]
        contexts = first_positions + tokens
        fair_shares = tiling.spare_tasks * contexts // max(contexts.sum(), 1)
        parts = np.minimum(fair_shares, -(-contexts // _LEAST_PART)).clip(1, tiling.most_parts)
        by_tile = np.array([first_rows, tokens, first_positions, page_starts[span], parts, parts])
        longest_first = np.argsort(-contexts, kind="stable")
        parts = parts[longest_first]
        self.tasks = by_tile.T[longest_first].repeat(parts, axis=0)
        """[task, field of `Task`]"""
        self.tasks[:, Task._fields.index("part")] = ranges(np.zeros_like(parts), parts)
        columns = (
            batch.positions,
            batch.slots,
            np.ones_like(batch.positions),
            batch.window_slots,
            batch.long_rope,
            batch.rope_positions,
            batch.horizons,
            np.zeros_like(batch.positions) if adapter_indices is None else adapter_indices,
        )
        self.places = np.array(columns).T
        """[token, field of `TokenMetadata`]"""

    @property
    def least_capacity(self) -> Capacity:
        """Never empty, so that no kernel is launched on nothing."""
        return Capacity(*(max(len(table), 1) for table in (self.places, self._batch.logit_rows, self.tasks)))

    def pack(self, capacity: Capacity, scan: np.ndarray) -> np.ndarray:
        batch = self._batch
        logit_rows = np.arange(capacity.tokens) if capacity.has_all_logits else batch.logit_rows
        packed = np.zeros(capacity.starts[-1] + len(scan), np.int32)
        tables = batch.token_ids, logit_rows, self.places, self.tasks, scan
        for start, table in zip(capacity.starts, tables, strict=True):
            packed[start : start + table.size] = table.ravel()
        return packed
