"""Snapshots of recurrent state, and the scan that takes a ragged batch from one to the next."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from replicas.scheduling.batch import NO_SNAPSHOT, Batch

STATE_DTYPE = torch.float32
"""In 16 bits, rounding errors would add up, and depend on how a sequence was chunked."""

_MOST_RUNS = 64
"""The most runs in a round. A GPU's scan pads each to a whole chunk, so more would outgrow the reserve."""
_PADDING_ROW = -1

StateShape = tuple[int, ...]
Recurrence = Callable[..., tuple[torch.Tensor, torch.Tensor]]
"""From (states, lengths, *inputs) to (outputs, states).

Inputs are [sequence, token, ...], with zeros past each length. Outputs are shaped like the first of them.
"""


class RecurrentCache:
    def __init__(self, shapes: list[StateShape], snapshots: int, device: torch.device) -> None:
        self.device = device
        self.layers = [
            torch.empty(snapshots + 1, *shape, dtype=STATE_DTYPE, device=device) for shape in shapes
        ]
        for layer in self.layers:
            layer[NO_SNAPSHOT] = 0


class Round(NamedTuple):
    """One call of a recurrence, on runs of similar length. A run is a span's known tokens or its draft."""

    runs: int
    length: int
    writes_state: bool

    @property
    def size(self) -> int:
        """The size of the round's table. A run has [length, snapshot read, snapshot written, *rows]."""
        return self.runs * (3 + self.length)


def plan_scan(batch: Batch, is_padded: bool = False) -> tuple[tuple[Round, ...], np.ndarray]:
    """Returns the rounds and their concatenated tables. Lengths are bucketed by powers of two.

    `is_padded` also pads each round's runs and length to a power of two, so that steps can share CUDA graphs.
    A padding run writes zeros.
    """
    first_rows, drafted = batch.query_starts[:-1], batch.draft_lengths
    known, nowhere = batch.query_lengths - drafted, np.full_like(drafted, NO_SNAPSHOT)
    kinds = {
        True: np.stack((known, batch.snapshots_read, batch.snapshots_written, first_rows), axis=1),
        # A draft continues from the snapshot that its known tokens wrote, and writes no snapshot.
        False: np.stack((drafted, batch.snapshots_written, nowhere, first_rows + known), axis=1)[drafted > 0],
    }
    rounds, tables = [], [np.empty(0, np.int64)]
    for writes_state, runs in kinds.items():
        lengths = 1 << np.ceil(np.log2(runs[:, 0])).astype(np.int64)
        for length, bucket in _by_length(runs, lengths):
            if is_padded:
                missing = (1 << (len(bucket) - 1).bit_length()) - len(bucket)
                bucket = np.vstack((bucket, np.tile([0, NO_SNAPSHOT, NO_SNAPSHOT, 0], (missing, 1))))
            offsets = np.arange(length if is_padded else bucket[:, 0].max())
            rows = np.where(offsets < bucket[:, :1], bucket[:, 3:] + offsets, _PADDING_ROW)
            tables.append(np.hstack((bucket[:, :3], rows)).ravel())
            rounds.append(Round(len(bucket), len(offsets), writes_state))
    return tuple(rounds), np.concatenate(tables)


def _by_length(runs: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for length in np.unique(lengths).tolist():
        bucket = runs[lengths == length]
        yield from ((length, bucket[at : at + _MOST_RUNS]) for at in range(0, len(bucket), _MOST_RUNS))


class Scan:
    """Runs one batch's rounds, for each of the recurrent layers."""

    def __init__(self, rounds: tuple[Round, ...], tables: torch.Tensor, cache: RecurrentCache) -> None:
        self._cache = cache
        sizes = [each.size for each in rounds]
        self._rounds = [
            (table.view(each.runs, -1).long(), each.writes_state)
            for each, table in zip(rounds, tables[: sum(sizes)].split(sizes), strict=True)
        ]

    def __call__(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        """Inputs and the result are [token, ...]."""
        snapshots = self._cache.layers[layer]
        padded = [torch.cat((each, torch.zeros_like(each[:1]))) for each in inputs]
        result = torch.zeros_like(padded[0])
        for table, writes_state in self._rounds:
            lengths, read, written, rows = table[:, 0], table[:, 1], table[:, 2], table[:, 3:]
            outputs, states = recurrence(snapshots[read], lengths, *(each[rows] for each in padded))
            result[rows] = outputs.to(result.dtype)
            if writes_state:
                snapshots[written] = states.to(STATE_DTYPE)
        return result[:-1]
