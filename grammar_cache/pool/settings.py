"""The compiler pool's limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PoolSettings:
    workers: int = 2
    timeout_s: float = 10.0
    """The CPU time for one piece of work."""
    memory_bytes: int = 2 * 1024**3
    """What a child may use beyond its size when idle."""
    cache_bytes: int = 256 * 1024**2
