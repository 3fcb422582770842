"""What a worker is doing, in shared memory, so that its supervisor knows even when it hangs or has died."""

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


class Pulse:
    def __init__(self, descriptor: int) -> None:
        self._memory = SharedRows(descriptor, len(Beat._fields))
        self._memory.grow(1)
        self._fields = self._memory.rows[0].data  # a memoryview is written faster than an array

    def beat(self, job: int = NO_JOB, is_loading: bool = False) -> None:
        """A piece of work begins."""
        fields = self._fields
        fields[0], fields[1], fields[2] = (fields[0] + 1) % _WRAP, job, is_loading

    def read(self) -> Beat:
        number, job, is_loading = self._fields
        return Beat(number, job, bool(is_loading))

    def rest_during_collections(self) -> None:
        """A full collection of garbage can take longer than a job's step may, and is no job's fault."""
        interrupted = self.read()

        def on_collection(phase: str, info: dict[str, int]) -> None:
            nonlocal interrupted
            if info["generation"] < _OLDEST:  # these are short, and so frequent that they would hide a hang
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
