"""Keeps a grammar that is slow to follow from holding up its batch."""

import time
from collections import defaultdict

from replicas.engine.job import Job

FREE_SECONDS = 0.01
"""The CPU time that one sequence's draft, masks or judging may take in a step. The usual is 0.2 ms."""
PAUSE_FACTOR = 9
"""A job 10 ms over the limit is skipped for 90 ms, so the others keep nine tenths of the time."""
SHARE_S = 0.1
"""Once a job has had this much CPU time in half a step, the rest of its work waits for another."""
GUIDE_LIMIT_S = 1.0
"""Of CPU time, for one token. Past it the request fails."""


class Throttle:
    def __init__(self) -> None:
        self._throttled_until: dict[Job, float] = {}
        self._spent: defaultdict[Job, float] = defaultdict(float)

    def renew_shares(self) -> None:
        self._spent.clear()

    def throttled(self) -> set[Job]:
        now = time.monotonic()
        self._throttled_until = {job: end for job, end in self._throttled_until.items() if end > now}
        return set(self._throttled_until)

    def spend(self, job: Job, seconds: float) -> None:
        """For time on the engine's own thread."""
        self._spent[job] += seconds
        self.charge(job, seconds)

    def charge(self, job: Job, seconds: float) -> None:
        if (overrun := seconds - FREE_SECONDS) > 0:
            paused_until = self._throttled_until.get(job, time.monotonic())
            self._throttled_until[job] = paused_until + PAUSE_FACTOR * overrun

    def has_had_its_share(self, job: Job) -> bool:
        return self._spent[job] > SHARE_S
