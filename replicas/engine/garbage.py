"""Clears up after loading, and keeps Python's garbage collector out of the steps of an engine or a worker."""

import ctypes
import gc
from contextlib import suppress

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""A token leaves a few dozen, which live as long as its answer. Python's default is 700."""


def settle_collector() -> None:
    """For a process to call once it has loaded."""
    # Otherwise each full collection walks all of torch and transformers, and stalls a step for 0.2 s.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with suppress(AttributeError):  # only glibc has it, and keeps the 300 MB that quantising has freed
        ctypes.CDLL(None).malloc_trim(0)
