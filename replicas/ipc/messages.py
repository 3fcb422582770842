"""The messages between the supervisor, the engine and the workers.

A job is one request, with one sequence for each of its choices. The supervisor numbers the jobs, and each
worker numbers its own sequences.
"""

import traceback
from collections import Counter
from typing import NamedTuple

from grammar_cache.compiled import CompiledConstraint
from replicas.events import Event
from replicas.request import GenerationRequest, Sampling

# Between the engine and a worker.


class StepReport(NamedTuple):
    """Engine to worker: the row records that one step sampled for that worker's sequences."""

    sequences: list[tuple[int, int, int]]
    """(sequence number, number of records, tokens found in the prefix cache) for each sequence."""
    records: bytes
    """An array of `RECORD` (see `records.py`), in the order of `sequences`."""
    min_acceptance: float
    """The chance of acceptance that a draft token needs to repay its row. At 1, nothing is drafted."""


class NewSequence(NamedTuple):
    """Announces a sequence to the engine. Its tokens come with its first verdict."""

    number: int
    job: int
    group_id: str | None
    priority: int
    cache_salt: bytes
    prompt_length: int
    max_length: int
    sampling: Sampling
    seed: int
    choice: int
    wants_logprobs: bool


class Verdict(NamedTuple):
    """A worker's decision on a sequence: keep the first `keep` tokens, then append `token_ids`.

    A verdict makes the sequence ready to be scheduled.
    """

    number: int
    keep: int
    token_ids: list[int]
    spec_token_ids: tuple[int, ...]
    mask_rows: list[int]
    """Rows of the worker's shared bitmask: one for the next token, then one after each draft token."""
    is_scoring: bool


class WorkerReply(NamedTuple):
    """Worker to engine: everything pending, to be applied in the order of the fields."""

    new_sequences: list[NewSequence]
    verdicts: list[Verdict]
    ended: list[int]
    report_s: float | None
    """The CPU time spent on the report that this replies to. None if it replies to no report."""


# Between the supervisor and a worker.


class Start(NamedTuple):
    job: int
    request: GenerationRequest
    constraint: CompiledConstraint | bytes | None
    """The constraint, or only its digest if the worker has it already. See `SentConstraints`."""
    is_streamed: bool


class Abort(NamedTuple):
    job: int


class JobUpdates(NamedTuple):
    """Worker to supervisor, by job number. The worker has dropped the jobs in `failures` and `slow`."""

    events: dict[int, list[Event]]
    failures: dict[int, Exception]
    slow: list[int]
    totals: Counter[str]
    """The increments of the metrics' counters."""


# Between the supervisor and the engine.


class Meeting(NamedTuple):
    """The rendezvous address for the other tensor-parallel ranks."""

    host: str
    port: int
    ranks: int


class Ready(NamedTuple):
    device: str
    weights: str


class Died(NamedTuple):
    error: Exception


class Connect(NamedTuple):
    """Tells the engine that the descriptors of a new worker's socket and masks are waiting in the pipe."""


class LoadInputs(NamedTuple):
    """Asks the engine to load a job's images and adapter, and to keep them until `ReleaseInputs`."""

    job: int
    request: GenerationRequest


class InputsLoaded(NamedTuple):
    job: int


class ReleaseInputs(NamedTuple):
    job: int


class Failed(NamedTuple):
    job: int
    error: Exception


class Ping(NamedTuple):
    """The engine answers with its `Status`, between two steps."""


class Status(NamedTuple):
    stats: dict[str, float]
    adapters: list[str]


def picklable_error(error: BaseException) -> Exception:
    """Makes an error safe to pickle. Only our own errors, ValueError and MemoryError keep their class."""
    is_ours = type(error).__module__ in ("grammar_cache.errors", "replicas.errors")
    if isinstance(error, Exception) and (is_ours or type(error) in (ValueError, MemoryError)):
        return error
    return RuntimeError("".join(traceback.format_exception(error)))
