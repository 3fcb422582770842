"""Turns the replies of one run into one row of figures."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from tabulate import tabulate

from benchmarks.judge import fields_right, is_valid
from benchmarks.workload import Case

Row = dict[str, str | float | None]
Ending = Literal["finished", "closed", "truncated", "refused", "5xx", "no reply"]
OUTCOMES = ("valid", "closed", "truncated", "refused", "invalid", "5xx", "no reply")


@dataclass(frozen=True)
class Reply:
    case: Case
    ending: Ending
    seconds: float
    text: str = ""
    tokens: int = 0

    @property
    def outcome(self) -> str:
        """An answer that was closed early or substituted must be valid too, but is counted apart."""
        if self.case.schema is None and self.ending in ("finished", "truncated"):
            return "valid"
        if self.ending not in ("finished", "closed"):
            return self.ending
        if not is_valid(self.text, self.case.schema):
            return "invalid"
        return "valid" if self.ending == "finished" else "closed"


def ending_of(finish_reason: str, constraint_status: str | None) -> Ending:
    if constraint_status in ("closed_early", "substituted"):
        return "closed"
    return "finished" if finish_reason == "stop" and constraint_status != "truncated" else "truncated"


def summarise(name: str, replies: list[Reply], seconds: float) -> Row:
    outcomes = Counter(reply.outcome for reply in replies)
    latencies = [reply.seconds for reply in replies if reply.ending in ("finished", "closed", "truncated")]
    scores = [fields_right(r.text, r.case.expected) for r in replies if r.case.expected is not None]
    return {
        "run": name,
        "valid/s": outcomes["valid"] / seconds,
        "tokens/s": sum(reply.tokens for reply in replies) / seconds,
        "p50 s": float(np.percentile(latencies, 50)) if latencies else None,
        "p95 s": float(np.percentile(latencies, 95)) if latencies else None,
        "fields right": fmean(scores) if scores else None,
        **{name: outcomes[name] for name in OUTCOMES},
    }


def print_rows(rows: list[Row], digits: int = 2) -> None:
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=f".{digits}f"))
