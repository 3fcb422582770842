"""Lanes are separate sets of workers, so that a slow job delays only other slow jobs."""

from math import inf
from typing import NamedTuple


class Lane(NamedTuple):
    """A lane's limits, in CPU time.

    A job that exceeds one moves to the slow lane, or fails if already there.
    """

    step_limit_s: float
    """For one sequence's work in one step.

    The supervisor enforces this and `load_limit_s` by killing the worker.
    """
    load_limit_s: float
    excess_cpu_limit_s: float
    """For the total time that a job's rows take beyond `FREE_CPU_PER_ROW_S` each."""
    has_drafts: bool = True
    niceness: int = 0


COMMON = Lane(step_limit_s=0.5, load_limit_s=1, excess_cpu_limit_s=0.25)
LARGE = Lane(step_limit_s=3, load_limit_s=30, excess_cpu_limit_s=3)
"""For jobs that are slow to load, and for jobs that other jobs' faults have moved twice."""
SLOW = Lane(step_limit_s=3, load_limit_s=30, excess_cpu_limit_s=inf, has_drafts=False, niceness=10)
