"""`Task`, the interface between a job and its kind of work: labelling, or an OpenAI batch file."""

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
from gramserve.transport.servers import Json, Server, is_retryable

Results = Callable[[], Iterable[tuple[Entry, Answer]]]
"""Returns a fresh iterable of the answered rows, in the input's order."""

_JOB_ERROR_CODES = {"body_timeout", "invalid_api_key", "unknown_route", "unreachable"}


class Task(ABC):
    def __init__(
        self, source: Source, rows: Iterable[Row], asked: list[str], id_column: str | None, limit: int | None
    ) -> None:
        """Reads every row now, so that a file which is broken at its end fails before any request."""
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
        """The settings that must stay the same for the job to resume."""

    @property
    def first_model(self) -> str | None:
        """The model that the first row names, if rows name their own."""
        return None

    async def check(self, server: Server, model: str | None) -> list[Json]:
        """Raises an error that would fail every row. Returns the server's notes on the job's schema."""
        return []

    def check_model(self, model: Json) -> None:  # noqa: B027 (most tasks suit any model)
        """Raises if the task was made for another model."""

    def refusal(self, row: Row) -> str | None:
        """Why the row must not be sent to the model, or None."""
        return row.problem

    @abstractmethod
    def is_reusable(self, answer: Answer) -> bool:
        """Whether an earlier run's answer can be kept, with no new request."""

    @abstractmethod
    async def answer(self, server: Server, model: str | None, row: Row) -> Answer: ...

    @abstractmethod
    def write(self, file: BinaryIO, results: Results) -> None:
        """Writes the whole output."""

    @abstractmethod
    def lines(self, entry: Entry, answer: Answer) -> bytes:
        """The bytes that one row appends. Empty for an output that can only be written whole."""


def raise_if_job_error(error: GramserveError, jobs_model: str | None) -> None:
    """Raises an error that would fail every other row too, such as a wrong key, to stop the job."""
    is_job_error = error.code in _JOB_ERROR_CODES or (jobs_model and error.code == "model_not_found")
    if is_job_error or (is_retryable(error) and error.code != "out_of_memory"):
        raise error


def note_line(note: Json) -> str:
    """One of the check route's notes, as the commands print it."""
    return f"{note['pointer']} ({note['how']}): {note['detail']}"
