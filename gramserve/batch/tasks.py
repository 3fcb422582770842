"""What a job needs to know of its kind of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import islice
from typing import BinaryIO

from grammar_cache.request_errors import GramserveError
from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row
from gramserve.batch.inputs.source import Source
from gramserve.batch.snapshot import Entry, Snapshot
from gramserve.servers import Json, Server, is_passing

Results = Callable[[], Iterable[tuple[Entry, Answer]]]
"""Gives the rows that have an answer, in the input's order, as often as it is called."""

_FAULTS_OF_THE_JOB = {"body_timeout", "invalid_api_key", "unknown_route", "unreachable"}


class Task(ABC):
    def __init__(
        self, source: Source, rows: Iterable[Row], asked: list[str], id_column: str | None, limit: int | None
    ) -> None:
        """It reads every row, so that a file which is broken at its end stops the job before it begins."""
        self.source, self._stamp = source, source.stamp()
        self.snapshot = Snapshot(islice(rows, limit), asked, id_column)
        self.check_input()
        if not self.snapshot.count:
            raise BatchError(f"{source.path.name} has no rows.")

    def check_input(self) -> None:
        if self.source.stamp() != self._stamp:
            raise BatchError(
                f"{self.source.path.name} was changed while the job ran. "
                "Run the same command again: it asks only about the rows that differ."
            )

    @property
    @abstractmethod
    def identity(self) -> Json:
        """The settings that must stay the same for the job to go on."""

    @property
    def first_model(self) -> str | None:
        """The model that the first row names for itself."""
        return None

    async def check(self, server: Server, model: str | None) -> list[Json]:
        """Raises what would fail every row. Returns the notes on the job's schema."""
        return []

    def check_model(self, model: Json) -> None:  # noqa: B027 (most tasks suit any model)
        """Raises if the task was made for another model."""

    def refusal(self, row: Row) -> str | None:
        """Why no model should be asked about the row."""
        return row.problem

    @abstractmethod
    def still_holds(self, answer: Answer) -> bool:
        """Whether an earlier run's answer need not be asked again."""

    @abstractmethod
    async def answer(self, server: Server, model: str | None, row: Row) -> Answer: ...

    @abstractmethod
    def write(self, file: BinaryIO, results: Results) -> None:
        """The whole output."""

    @abstractmethod
    def lines(self, entry: Entry, answer: Answer) -> bytes:
        """What one row adds to the output. Nothing, if that can only be written whole."""


def raise_unless_the_rows(error: GramserveError, jobs_model: str | None) -> None:
    """A fault of the server would fail every other row too, so it stops the job."""
    is_the_jobs = error.code in _FAULTS_OF_THE_JOB or (jobs_model and error.code == "model_not_found")
    if is_the_jobs or (is_passing(error) and error.code != "out_of_memory"):
        raise error
