"""What the supervisor, the engine and the workers say to each other.

A job is one request, and has a sequence for each of its choices. The supervisor numbers the jobs, and each
worker its own sequences.
"""

import traceback
from collections import Counter
from typing import NamedTuple

from grammar_cache.compiled import CompiledConstraint
from replicas.events import Event
from replicas.request import GenerationRequest, Sampling

# Between the engine and a worker.


class Report(NamedTuple):
    """One step's sampled rows, for one worker."""

    sequences: list[tuple[int, int, int]]
    """Each one's number, how many records it has, and how many tokens the prefix cache gave it."""
    records: bytes
    min_acceptance: float
    """How likely a drafted token must be to repay its row. At 1, nothing is drafted."""


class Opening(NamedTuple):
    """A new sequence. Its tokens come with its first verdict."""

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
    """Makes a sequence ready: it keeps its first `keep` tokens, and `token_ids` follow them."""

    number: int
    keep: int
    token_ids: list[int]
    draft: tuple[int, ...]
    mask_rows: list[int]
    """In the worker's shared memory: the next token's mask, and then one after each token of the draft."""
    is_scoring: bool


class Answers(NamedTuple):
    """All that a worker has for the engine, to be taken in this order."""

    openings: list[Opening]
    verdicts: list[Verdict]
    ended: list[int]
    report_s: float | None
    """If this answers a report, the CPU time that the report took."""


# Between the supervisor and a worker.


class Start(NamedTuple):
    job: int
    request: GenerationRequest
    constraint: CompiledConstraint | bytes | None
    """As `SentConstraints` gives it."""
    is_streamed: bool


class Abort(NamedTuple):
    job: int


class News(NamedTuple):
    """A job that has failed or is slow is gone from the worker."""

    events: dict[int, list[Event]]
    failures: dict[int, Exception]
    slow: list[int]
    totals: Counter[str]
    """What the metrics have grown by."""


# Between the supervisor and the engine.


class Meeting(NamedTuple):
    """Where the other ranks are to meet the engine."""

    host: str
    port: int
    ranks: int


class Ready(NamedTuple):
    device: str
    weights: str


class Died(NamedTuple):
    error: Exception


class Connect(NamedTuple):
    """A new worker's socket and masks wait in the pipe for descriptors."""


class Hold(NamedTuple):
    """Makes a job's images and adapter ready, and keeps them until `Release`."""

    job: int
    request: GenerationRequest


class Held(NamedTuple):
    job: int


class Release(NamedTuple):
    job: int


class Failed(NamedTuple):
    job: int
    error: Exception


class Ping(NamedTuple):
    """The engine answers with its `Status`, between two steps."""


class Status(NamedTuple):
    stats: dict[str, float]
    adapters: list[str]


def portable(error: BaseException) -> Exception:
    """The error as another process can take it. Only our own errors and plain refusals keep their class."""
    is_ours = type(error).__module__ in ("grammar_cache.errors", "replicas.errors")
    if isinstance(error, Exception) and (is_ours or type(error) in (ValueError, MemoryError)):
        return error
    return RuntimeError("".join(traceback.format_exception(error)))
