"""Compiles kernels with Numba for the machine at hand, and keeps them on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., Any]

# Lets sums be reordered, and so vectorised, but keeps the meaning of NaN and infinity.
_FAST = {"reassoc", "contract", "arcp"}


def compiled(function: Kernel) -> Kernel:
    return _compile(function, parallel=False)


def compiled_for_threads(function: Kernel) -> Kernel:
    """Compiles a kernel whose `numba.prange` loops run in parallel."""
    return _compile(function, parallel=True)


def _compile(function: Kernel, parallel: bool) -> Kernel:
    # Numba names its cache files after `__qualname__`. Without the hash it would miss a changed helper in
    # another file.
    function.__qualname__ += f"_{_source_hash()}"
    kernel: Any = numba.njit(function, fastmath=_FAST, parallel=parallel, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        kernel.enable_caching()
    return kernel  # type: ignore[no-any-return]


@cache
def _source_hash() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
