"""Workers come in lanes, so that a job which takes long has only its like for neighbours."""

from math import inf
from typing import NamedTuple


class Lane(NamedTuple):
    """Limits are in CPU time. A job that passes one goes to the slow lane, or fails if it is there."""

    step_limit_s: float
    """For one sequence's part of a step. Only killing the worker can enforce it, or the next."""
    load_limit_s: float
    overrun_limit_s: float
    """For all the time that a job's rows take beyond their allowance."""
    has_drafts: bool = True
    niceness: int = 0


COMMON = Lane(step_limit_s=0.5, load_limit_s=1, overrun_limit_s=0.25)
LARGE = Lane(step_limit_s=3, load_limit_s=30, overrun_limit_s=3)
"""For jobs that take long to load, and for those that others' faults have moved twice."""
SLOW = Lane(step_limit_s=3, load_limit_s=30, overrun_limit_s=inf, has_drafts=False, niceness=10)
