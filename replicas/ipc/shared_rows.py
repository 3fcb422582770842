"""A growable int32 matrix in shared memory. Its file has no name, so it vanishes with its last user."""

import mmap
import os
import sys
import tempfile

import numpy as np


def new_shared_memory() -> int:
    """Returns the descriptor of an empty, anonymous file."""
    if sys.platform == "linux":
        return os.memfd_create("gramserve")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedRows:
    """One process calls `grow`. The others call `remap` when they are told of a row beyond their mapping."""

    def __init__(self, descriptor: int, width: int) -> None:
        """Takes ownership of the descriptor."""
        self._descriptor, self._row_bytes = descriptor, width * np.dtype(np.int32).itemsize
        self.rows = np.empty((0, width), np.int32)

    def grow(self, count: int) -> None:
        os.ftruncate(self._descriptor, count * self._row_bytes)
        self.remap()

    def remap(self) -> None:
        memory = mmap.mmap(self._descriptor, 0)
        self.rows = np.frombuffer(memory, np.int32).reshape(-1, self.rows.shape[1])

    def close(self) -> None:
        os.close(self._descriptor)
        self.rows = self.rows[:0].copy()  # the mapping has a descriptor of its own
