"""The engine's core and one worker in this process, a step at a time, so that a test sees every step."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from math import ceil
from os import dup

from transformers import AutoTokenizer

from grammar_cache.compiled import CompiledConstraint
from replicas.engine.core import EngineCore
from replicas.engine.link import WorkerLink
from replicas.events import Content
from replicas.ipc.heartbeat import Heartbeat
from replicas.ipc.messages import Start
from replicas.ipc.shared_rows import SharedRows, new_shared_memory
from replicas.model.runner import ModelRunner
from replicas.request import GenerationRequest
from replicas.speculation.proposer import SpeculationContext
from replicas.workers.lanes import SLOW
from replicas.workers.masks import MaskRows
from replicas.workers.worker import Worker

PATIENT = SLOW._replace(has_drafts=True)


@dataclass(frozen=True, eq=False)
class Job:
    request: GenerationRequest
    constraint: CompiledConstraint | None = None


@dataclass
class Progress:
    events: dict = field(default_factory=lambda: defaultdict(list))
    failures: dict = field(default_factory=dict)


def speculation(settings, vocabulary):
    return SpeculationContext(
        settings, vocabulary, AutoTokenizer.from_pretrained(settings.model_id).backend_tokenizer
    )


def worker_and_masks(context, lane=PATIENT):
    """The masks are the engine's view of them."""
    memory, vocabulary = new_shared_memory(), context.vocabulary
    worker = Worker(context, MaskRows(dup(memory), vocabulary), Heartbeat(new_shared_memory()), lane, 1 << 26)
    return worker, SharedRows(memory, ceil(len(vocabulary.tokens) / 32))


class InlineEngine:
    def __init__(self, settings, vocabulary, is_late=lambda: False):
        """While `is_late`, the worker leaves the engine's reports unread."""
        self.runner = ModelRunner(settings)
        self.core = EngineCore(self.runner, settings, lambda _: None, self._fail)
        self.worker, masks = worker_and_masks(speculation(settings, vocabulary))
        self._link = WorkerLink(self._report, masks, last_report_s=float("inf"))
        self.slow = []
        self._is_late, self._reports = is_late, deque()
        self._jobs, self._totals, self._progress = [None], Counter(), Progress()

    @property
    def has_work(self):
        return bool(self.worker.jobs or self.core._sampled)

    def add(self, job):
        self._jobs.append(job)
        self.worker.start(Start(len(self._jobs) - 1, job.request, job.constraint, is_streamed=True))

    def abort(self, job):
        self.worker.abort(self._jobs.index(job))
        self._pass_answers()

    def step(self):
        while self.worker.has_background_work:
            self.worker.work_in_background()
        self._pass_answers()
        self._judge()
        self.core.step()
        self.worker.gather_events(0, 0)
        if news := self.worker.take_updates():
            self._totals.update(news.totals)
            self.slow += news.slow
            for number, events in news.events.items():
                self._progress.events[self._jobs[number]] += events
            self._progress.failures |= {self._jobs[number]: error for number, error in news.failures.items()}
        progress, self._progress = self._progress, Progress()
        return progress

    def stats(self):
        return {**self._totals, **self.core.stats()}

    def _report(self, report):
        self._reports.append(report)
        self._judge()

    def _judge(self):
        while self._reports and not self._is_late():
            self.worker.handle_report(self._reports.popleft())
            self._pass_answers()

    def _pass_answers(self):
        if reply := self.worker.take_reply():
            self.core.receive(self._link, reply)
            self._link.last_report_s = float("inf")  # so that the core never waits: there is no one to hear

    def _fail(self, number, error):
        self.worker.abort(number)
        self._progress.failures[self._jobs[number]] = error


def run(engine, *jobs):
    """Each job's events, or the exception that it failed with."""
    events, failures = defaultdict(list), {}
    for job in jobs:
        engine.add(job)
    while engine.has_work:
        progress = engine.step()
        failures |= progress.failures
        for job, news in progress.events.items():
            events[job] += news
    return [failures.get(job, events[job]) for job in jobs]


def joined(events, field, choice=0):
    contents = [event for event in events if isinstance(event, Content) and event.choice == choice]
    return [item for content in contents for item in getattr(content, field)]
