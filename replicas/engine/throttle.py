"""Keeps a grammar that is slow to follow from holding up its batch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from replicas.scheduling.sequence import Sequence

FREE_SECONDS = 0.01
"""The CPU time that one sequence's draft, masks or judging may take in a step. The usual is 0.2 ms."""
PAUSE_FACTOR = 9
"""A sequence 10 ms over the limit is skipped for 90 ms, so the others keep nine tenths of the time."""


class Throttle:
    def __init__(self) -> None:
        self._throttled_until: dict[Sequence, float] = {}

    @contextmanager
    def timing(self, sequence: Sequence) -> Iterator[None]:
        started = time.thread_time()
        yield
        if (overrun := time.thread_time() - started - FREE_SECONDS) > 0:
            self._throttled_until[sequence] = (
                self._throttled_until.get(sequence, time.monotonic()) + PAUSE_FACTOR * overrun
            )

    def throttled(self) -> set[Sequence]:
        now = time.monotonic()
        self._throttled_until = {
            sequence: end for sequence, end in self._throttled_until.items() if end > now
        }
        return set(self._throttled_until)
