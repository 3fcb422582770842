"""A worker's current job, in shared memory, so the supervisor can read it after a hang or a crash."""

import gc
from typing import NamedTuple

from replicas.ipc.shared_rows import SharedRows

NO_JOB = 0
"""Jobs are numbered from 1."""
_OLDEST = 2
_WRAP = 1 << 31


class Beat(NamedTuple):
    number: int
    job: int
    is_loading: bool


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        self._memory = SharedRows(descriptor, len(Beat._fields))
        self._memory.grow(1)
        self._fields = self._memory.rows[0].data  # a memoryview is written faster than an array

    def beat(self, job: int = NO_JOB, is_loading: bool = False) -> None:
        """Marks the start of a piece of work for `job`."""
        fields = self._fields
        fields[0], fields[1], fields[2] = (fields[0] + 1) % _WRAP, job, is_loading

    def read(self) -> Beat:
        number, job, is_loading = self._fields
        return Beat(number, job, bool(is_loading))

    def excuse_full_collections(self) -> None:
        """Reports `NO_JOB` during a full garbage collection, which may outlast a step's limit but is no job's
        fault.
        """
        interrupted = self.read()

        def on_collection(phase: str, info: dict[str, int]) -> None:
            nonlocal interrupted
            if info["generation"] < _OLDEST:  # short, and so frequent that their beats would hide a hang
                return
            if phase == "start":
                interrupted = self.read()
                self.beat()
            else:
                self.beat(interrupted.job, interrupted.is_loading)

        gc.callbacks.append(on_collection)

    def close(self) -> None:
        self._fields.release()
        self._memory.close()
