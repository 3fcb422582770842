"""Decides when a GPU's batch runs as two halves, so that it computes one while the host judges the other.

Each half reads all the weights, so that pays only where the host is the slower of the two.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from replicas.engine.job import Job
from replicas.engine.jobs import Choice
from replicas.model.backends.interface import QueuedStep

_LEARNING_RATE = 0.05


class Overlap:
    def __init__(self) -> None:
        self._device_s = 0.0
        """For one forward pass."""
        self._host_s = self._masks_s = 0.0
        """For each sequence in a step."""
        self._began = 0.0
        """In this thread's CPU time."""

    def begin_step(self) -> None:
        self._began = time.thread_time()

    @contextmanager
    def results_of(self, step: QueuedStep) -> Iterator[None]:
        asked = time.thread_time()
        with step.results() as device_s:
            self._began += time.thread_time() - asked  # CUDA spins while it waits
            self._device_s += _LEARNING_RATE * (device_s - self._device_s)
            yield

    def end_step(self, sequences: int, masks_s: float) -> None:
        self._host_s += _LEARNING_RATE * ((time.thread_time() - self._began) / sequences - self._host_s)
        self._masks_s += _LEARNING_RATE * (masks_s / sequences - self._masks_s)

    def pays(self, sequences: int) -> bool:
        """Masks are made in another process, beside the device or beside the host."""
        host_s, masks_s = sequences * self._host_s, sequences * self._masks_s
        return sequences > 1 and max(2 * self._device_s, host_s, masks_s) < host_s + max(
            self._device_s, masks_s
        )


def other_half(running: list[Choice], busy: set[Job]) -> set[Job]:
    """The jobs that sit a step out: the busy ones, and all but the half that has waited longest."""
    by_wait = sorted(running, key=lambda generation: generation.sequence.last_step)
    room, left_out = (len(running) + 1) // 2, set(busy)
    for job, sequences in Counter(each.job for each in by_wait if each.job not in busy).items():
        if room <= 0:
            left_out.add(job)
        room -= sequences
    return left_out
