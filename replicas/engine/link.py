"""The engine's side of one worker."""

from collections.abc import Callable
from dataclasses import dataclass, field

from replicas.ipc.messages import Report
from replicas.ipc.shared_rows import SharedRows
from replicas.sampling.draw import Draw
from replicas.scheduling.sequence import Sequence


@dataclass(eq=False)
class WorkerLink:
    send: Callable[[Report], None]
    masks: SharedRows
    sequences: dict[int, "GuidedSequence"] = field(default_factory=dict)
    """By the worker's numbers."""
    unanswered: int = 0
    """Reports that it has yet to answer."""
    last_report_s: float = 0
    """The CPU time that it took for the last one."""

    def answers_within(self, seconds: float) -> bool:
        """Whether it has just been sent its only report, and was that quick with the last."""
        return self.unanswered == 1 and self.last_report_s < seconds


@dataclass(eq=False, slots=True, kw_only=True)
class GuidedSequence(Sequence):
    """A sequence, with what its worker has said about the next step."""

    worker: WorkerLink
    number: int
    job: int
    max_length: int
    draw: Draw
    mask_rows: list[int] = field(default_factory=list)
    drawn: int | None = None
    """The token that is being judged, while the row that follows it has been fed but not sampled."""
