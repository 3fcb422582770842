"""Frees memory after loading, and keeps Python's garbage collector out of engine and worker steps."""

import ctypes
import gc
from contextlib import suppress

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""Each token allocates a few dozen objects, which live as long as its answer. Python's default is 700."""


def tune_garbage_collector() -> None:
    """Call once, when the process has finished loading."""
    # Otherwise each full collection walks all of torch and transformers, and stalls a step for 0.2 s.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with suppress(AttributeError):  # glibc only: returns the 300 MB that quantising freed to the OS
        ctypes.CDLL(None).malloc_trim(0)
