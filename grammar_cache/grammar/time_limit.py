"""A limit on the CPU time of a piece of work. The loops that a grammar can make long check it."""

import time
from contextvars import ContextVar
from typing import Self

from grammar_cache.errors import TooSlowError

_current: ContextVar["time_limit | None"] = ContextVar("time_limit", default=None)


class time_limit:
    """A class, since it is entered several times for each token and a generator would cost more."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __enter__(self) -> Self:
        self.end_by_clock, self._began = time.monotonic() + self.seconds, time.thread_time()
        self._outer = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._outer)

    @property
    def spent(self) -> float:
        return time.thread_time() - self._began


def check_time() -> None:
    # The clock is far cheaper to read, and CPU time cannot outrun it.
    if (limit := _current.get()) and time.monotonic() > limit.end_by_clock and limit.spent > limit.seconds:
        raise TooSlowError.after(limit.seconds)
