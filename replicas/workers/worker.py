"""Runs the jobs of one worker. `process.py` supplies the process, the channels and the event loop.

The worker replies to each of the engine's reports at once. Work that no step waits for, such as loading a
grammar or replaying a resumed answer, runs in slices between reports.
"""

import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from cachetools import LRUCache

from grammar_cache.compiled import CompiledConstraint
from grammar_cache.errors import InvalidAnswerError
from grammar_cache.guiding.loaded import LoadedConstraint
from replicas.events import Finish
from replicas.ipc.heartbeat import Heartbeat
from replicas.ipc.messages import (
    JobUpdates,
    NewSequence,
    Start,
    StepReport,
    Verdict,
    WorkerReply,
    picklable_error,
)
from replicas.ipc.records import RECORD
from replicas.ipc.sent_constraints import SentConstraints
from replicas.request import GenerationRequest, ScoringRequest
from replicas.speculation.proposer import SpeculationContext
from replicas.workers.generation import Generation
from replicas.workers.lanes import Lane
from replicas.workers.masks import MaskRows
from replicas.workers.scoring import Scoring
from replicas.workers.worker_job import WorkerJob

FREE_CPU_PER_ROW_S = 0.002
"""The CPU time that a row may take without counting against its job. It is 20 times a typical row's."""
_SLICE = 16
"""How many units of one job's background work run before the worker checks for a report."""

Choice = Generation | Scoring


@dataclass(eq=False)
class _Running:
    number: int
    is_streamed: bool
    choices: dict[int, Choice] = field(default_factory=dict)
    """The choices that have started, by sequence number."""
    unannounced: dict[int, NewSequence] = field(default_factory=dict)
    """Sequences that the engine does not know yet. Each is announced with its first verdict."""
    unfinished: int = 0
    excess_cpu_s: float = 0
    """The CPU time that the job has used beyond `FREE_CPU_PER_ROW_S`. Fast rows pay it back."""
    prompt_length: int = 0
    sent_at: float | None = None
    """When the job's events were last sent."""


class Worker:
    def __init__(
        self, context: SpeculationContext, masks: MaskRows, heartbeat: Heartbeat, lane: Lane, cache_bytes: int
    ) -> None:
        self._context, self._masks, self._heartbeat, self._lane = context, masks, heartbeat, lane
        self._constraints: LRUCache[bytes, LoadedConstraint] = LRUCache(cache_bytes, lambda each: each.size)
        self._sent = SentConstraints()
        self.jobs: dict[int, _Running] = {}
        self._owners: dict[int, _Running] = {}
        """The job of each sequence, by sequence number."""
        self._numbers = count()
        self._background: deque[tuple[_Running, Iterator[None]]] = deque()
        self._min_acceptance, self._report_s = 0.5, 0.0
        self._reply = WorkerReply([], [], [], None)
        self._updates = JobUpdates({}, {}, [], Counter())

    @property
    def has_background_work(self) -> bool:
        return bool(self._background)

    @property
    def streams(self) -> int:
        return sum(running.is_streamed for running in self.jobs.values())

    def start(self, start: Start) -> None:
        self.jobs[start.job] = running = _Running(start.job, start.is_streamed)
        compiled = self._sent.received(start.constraint) if start.constraint else None
        self._background.append((running, self._admit(running, start.request, compiled)))

    def abort(self, job: int) -> None:
        if running := self.jobs.pop(job, None):
            for number in list(running.choices):
                self._end(running, number)

    def handle_report(self, report: StepReport) -> None:
        """Advances each sequence in the report, and queues its verdict for `take_reply`."""
        records = np.frombuffer(report.records, RECORD)
        sampled, first = records["drawn_ids"][:, 0].tolist(), 0
        self._min_acceptance = report.min_acceptance
        began = now = time.thread_time()
        for number, rows, num_cached_tokens in report.sequences:
            if running := self._owners.get(number):
                self._heartbeat.beat(running.number)
                choice = running.choices[number]
                choice.num_cached_tokens = num_cached_tokens
                try:
                    choice.advance(records, first, sampled[first : first + rows])
                    self._queue_verdict_or_end(running, number, choice)
                except Exception as error:
                    self._fail(running, error)
                before, now = now, time.thread_time()
                self._charge(running, now - before - FREE_CPU_PER_ROW_S * (rows + len(choice.draft)))
            first += rows
        self._heartbeat.beat()
        self._report_s = now - began
        self._reply = self._reply._replace(report_s=self._report_s)

    def work_in_background(self) -> None:
        """Runs for as long as the last report took, so that a busy worker still admits new jobs."""
        end, self._report_s = time.thread_time() + self._report_s, 0
        self._work_one_slice()
        while self._background and time.thread_time() < end:
            self._work_one_slice()

    def gather_events(self, stream_interval_s: float, whole_interval_s: float) -> None:
        """Queues the new events of each job that has sent none for its interval."""
        now = time.monotonic()
        for running in list(self.jobs.values()):
            interval_s = stream_interval_s if running.is_streamed else whole_interval_s
            if running.sent_at is not None and now - running.sent_at >= interval_s:
                try:
                    for choice in running.choices.values():
                        self._gather(running, choice)
                except Exception as error:
                    self._fail(running, error)

    def take_reply(self) -> WorkerReply | None:
        """The pending message for the engine, where `EngineCore.receive` receives it."""
        reply, self._reply = self._reply, WorkerReply([], [], [], None)
        return reply if reply != self._reply else None

    def take_updates(self) -> JobUpdates | None:
        """The pending message for the supervisor, where `WorkerPool._take_updates` receives it."""
        if not any(updates := self._updates):
            return None
        self._updates = JobUpdates({}, {}, [], Counter())
        return updates

    def _work_one_slice(self) -> None:
        running, work = self._background.popleft()
        if running.number not in self.jobs:
            return
        try:
            for _ in range(_SLICE):
                self._heartbeat.beat(running.number)
                next(work)
            self._background.append((running, work))
        except StopIteration:
            pass
        except Exception as error:
            self._fail(running, error)
        self._heartbeat.beat()

    def _admit(
        self, running: _Running, request: GenerationRequest, compiled: CompiledConstraint | None
    ) -> Iterator[None]:
        self._heartbeat.beat(running.number, is_loading=True)
        constraint = self._load(compiled) if compiled else None
        job = WorkerJob.admit(request, constraint, self._context)
        unfinished = job.request.unfinished()
        running.unfinished, running.prompt_length = len(unfinished), len(job.request.prompt_ids)
        for index, delivered in unfinished.items():
            yield
            choice: Choice
            if isinstance(job.request, ScoringRequest):
                yield from (choice := Scoring.of_question(job, index, self._masks)).start()
            else:
                yield from (choice := Generation(job, index, self._masks)).start(delivered)
            number = next(self._numbers)
            running.choices[number], self._owners[number] = choice, running
            running.unannounced[number] = _new_sequence(number, running.number, job, index)
            self._queue_verdict_or_end(running, number, choice)

    def _load(self, compiled: CompiledConstraint) -> LoadedConstraint:
        if not (loaded := self._constraints.pop(compiled.digest, None)):
            loaded = LoadedConstraint.unpack(compiled, self._context.vocabulary)
            _ = loaded.masks.ready
        if loaded.size <= self._constraints.maxsize:  # measured again, since it grows with use
            self._constraints[compiled.digest] = loaded
        return loaded

    def _queue_verdict_or_end(self, running: _Running, number: int, choice: Choice) -> None:
        """Queues the sequence's next verdict or, if the choice is over, its end."""
        if not choice.is_over:
            choice.prepare(self._min_acceptance if self._lane.has_drafts else 1)
            masks = choice.mask_rows[: 1 + len(choice.draft)]
            verdict = Verdict(number, *choice.tokens.take_change(), choice.draft, masks, choice.is_scoring)
            self._reply.verdicts.append(verdict)
            if new_sequence := running.unannounced.pop(number, None):
                self._reply.new_sequences.append(new_sequence)
            if running.sent_at is None:  # a job's first text goes out at once
                self._gather(running, choice)
            return
        self._gather(running, choice)
        if isinstance(choice, Generation):
            self._updates.totals.update(
                drafted_tokens=choice.drafted_tokens,
                accepted_draft_tokens=choice.accepted_tokens,
                rewound_tokens=choice.rewound_tokens,
            )
        if isinstance(successor := choice.finish(), Finish):
            self._finish(running, number, successor)
        else:
            running.choices[number] = successor
            self._background.append((running, self._assess(running, number, successor)))

    def _assess(self, running: _Running, number: int, scoring: Scoring) -> Iterator[None]:
        yield from scoring.start()
        self._queue_verdict_or_end(running, number, scoring)

    def _gather(self, running: _Running, choice: Choice) -> None:
        if events := choice.take_events():
            self._updates.events.setdefault(running.number, []).extend(events)
            running.sent_at = time.monotonic()

    def _finish(self, running: _Running, number: int, finish: Finish) -> None:
        self._updates.events.setdefault(running.number, []).append(finish)
        self._updates.totals.update(
            prompt_tokens=running.prompt_length,
            cached_prompt_tokens=finish.cached_prompt_tokens,
            generated_tokens=finish.completion_tokens,
            early_closes=finish.constraint_status in ("closed_early", "substituted"),
        )
        self._end(running, number)
        running.unfinished -= 1
        if not running.unfinished:
            del self.jobs[running.number]

    def _end(self, running: _Running, number: int) -> None:
        self._masks.release(running.choices.pop(number).mask_rows)
        del self._owners[number]
        self._reply.ended.append(number)

    def _charge(self, running: _Running, excess_cpu_s: float) -> None:
        """Adds to the job's excess CPU time. Past the limit, the supervisor moves it to the slow lane."""
        limit_s = self._lane.excess_cpu_limit_s
        # One slow row cannot reach the limit alone, since the garbage collector may have caused it.
        running.excess_cpu_s = max(running.excess_cpu_s + min(excess_cpu_s, limit_s / 2), 0)
        if running.excess_cpu_s > limit_s and running.number in self.jobs:
            self.abort(running.number)
            self._updates.slow.append(running.number)

    def _fail(self, running: _Running, error: Exception) -> None:
        self._updates.totals["invalid_answers"] += isinstance(error, InvalidAnswerError)
        self._updates.failures[running.number] = picklable_error(error)
        self.abort(running.number)


def _new_sequence(number: int, job_number: int, job: WorkerJob, choice: int) -> NewSequence:
    request, length = job.request, len(job.request.prompt_ids)
    return NewSequence(
        number,
        job_number,
        request.group_id,
        request.priority,
        request.cache_salt,
        length,
        length + request.max_tokens,
        request.sampling,
        request.seed,
        choice,
        wants_logprobs=request.top_logprobs is not None,
    )
