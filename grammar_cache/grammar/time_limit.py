"""A limit on the CPU time of a piece of work. The loops that a grammar can make long check it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from grammar_cache.errors import TooSlowError

_ends: ContextVar[tuple[float, float, float] | None] = ContextVar("ends", default=None)
"""The limit in seconds, and when it ends by the clock and by this thread's CPU time."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    outer = _ends.set((seconds, time.monotonic() + seconds, time.thread_time() + seconds))
    try:
        yield
    finally:
        _ends.reset(outer)


def check_time() -> None:
    # The clock is far cheaper to read, and CPU time cannot outrun it.
    if (ends := _ends.get()) and time.monotonic() > ends[1] and time.thread_time() > ends[2]:
        raise TooSlowError.after(ends[0])
