"""Keeps a grammar that is slow to follow from holding up its batch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from replicas.scheduling.sequence import Sequence

FREE_SECONDS = 0.01
"""Of CPU time, for one piece of a step's work on one sequence. The usual piece takes a fiftieth of it."""
REST_FACTOR = 9
"""A sequence rests this many times as long as it overran, which leaves the others nine tenths of the time."""


class Pacing:
    def __init__(self) -> None:
        self._rests_until: dict[Sequence, float] = {}

    @contextmanager
    def timing(self, sequence: Sequence) -> Iterator[None]:
        started = time.thread_time()
        yield
        if (overrun := time.thread_time() - started - FREE_SECONDS) > 0:
            self._rests_until[sequence] = (
                self._rests_until.get(sequence, time.monotonic()) + REST_FACTOR * overrun
            )

    def resting(self) -> set[Sequence]:
        now = time.monotonic()
        self._rests_until = {sequence: end for sequence, end in self._rests_until.items() if end > now}
        return set(self._rests_until)
