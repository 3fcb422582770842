"""The engine's state for one worker and for that worker's sequences."""

from collections.abc import Callable
from dataclasses import dataclass, field

from replicas.ipc.messages import StepReport
from replicas.ipc.shared_rows import SharedRows
from replicas.sampling.draw import Draw
from replicas.scheduling.sequence import Sequence


@dataclass(eq=False)
class WorkerLink:
    send: Callable[[StepReport], None]
    masks: SharedRows
    sequences: dict[int, "GuidedSequence"] = field(default_factory=dict)
    """Keyed by the number that the worker gave each sequence."""
    pending_reports: int = 0
    """How many reports the worker has not replied to yet."""
    last_report_s: float = 0
    """The CPU time that the worker spent on its last report."""

    def replies_within(self, seconds: float) -> bool:
        """Whether to expect a reply that soon: one report is pending, and the last one was that quick."""
        return self.pending_reports == 1 and self.last_report_s < seconds


@dataclass(eq=False, slots=True, kw_only=True)
class GuidedSequence(Sequence):
    """A sequence, with the masks that its worker has prepared for the next step."""

    worker: WorkerLink
    number: int
    job: int
    max_length: int
    draw: Draw
    mask_rows: list[int] = field(default_factory=list)
    ahead_token_id: int | None = None
    """While running ahead: the token that has been fed to the model but awaits its worker's verdict."""
