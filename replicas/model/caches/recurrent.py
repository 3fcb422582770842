"""Snapshots of recurrent state, and the scan that takes a ragged batch from one to the next."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from replicas.model.backends.transfer import upload
from replicas.scheduling.batch import NO_SNAPSHOT, Batch

STATE_DTYPE = torch.float32
"""Rounding would add up over a sequence, and differ by where it was cut into spans."""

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


class _Run(NamedTuple):
    """Some tokens of a span, and the snapshot from before them."""

    first_row: int
    length: int
    read: int
    written: int


class _Round(NamedTuple):
    """Runs of much the same length, which go through a recurrence together."""

    rows: torch.Tensor
    """[run, token]. Padding is -1."""
    lengths: torch.Tensor
    read: torch.Tensor
    written: torch.Tensor | None


class Scan:
    """For one batch, in all its layers."""

    def __init__(self, batch: Batch, cache: RecurrentCache) -> None:
        self._cache = cache
        known, drafts = [], []
        columns = batch.query_starts[:-1], batch.query_lengths - batch.draft_lengths
        runs = map(
            _Run, *(each.tolist() for each in (*columns, batch.snapshots_read, batch.snapshots_written))
        )
        for run, drafted in zip(runs, batch.draft_lengths.tolist(), strict=True):
            known.append(run)
            if drafted:
                drafts.append(_Run(run.first_row + run.length, drafted, run.written, NO_SNAPSHOT))
        # A draft goes on from what its known tokens wrote, and writes nothing.
        self._rounds = [self._round(runs) for runs in (*_by_length(known), *_by_length(drafts))]

    def __call__(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        """Inputs and the result are [token, ...]."""
        snapshots = self._cache.layers[layer]
        padded = [torch.cat((each, torch.zeros_like(each[:1]))) for each in inputs]
        result = torch.zeros_like(padded[0])
        for rows, lengths, read, written in self._rounds:
            outputs, states = recurrence(snapshots[read], lengths, *(each[rows] for each in padded))
            result[rows] = outputs.to(result.dtype)
            if written is not None:
                snapshots[written] = states.to(STATE_DTYPE)
        return result[:-1]

    def _round(self, runs: list[_Run]) -> _Round:
        first_rows, lengths, read, written = np.array(runs).T.copy()
        offsets = np.arange(lengths.max())
        rows = np.where(offsets < lengths[:, None], first_rows[:, None] + offsets, -1)
        *tensors, on_device = (upload(each, self._cache.device) for each in (rows, lengths, read, written))
        return _Round._make((*tensors, None if runs[0].written == NO_SNAPSHOT else on_device))


def _by_length(runs: list[_Run]) -> list[list[_Run]]:
    """By powers of two, so that there are few rounds and padding at most doubles the work."""
    rounds = defaultdict(list)
    for run in runs:
        rounds[(run.length - 1).bit_length()].append(run)
    return list(rounds.values())
