"""The jobs in an engine, from their arrival until they finish or fail, and what they have to report."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from grammar_cache.errors import InvalidAnswerError
from grammar_cache.grammar.time_limit import time_limit
from replicas.engine.generation import Generation
from replicas.engine.job import Job
from replicas.engine.scoring import Scoring, scoring_of
from replicas.engine.throttle import GUIDE_LIMIT_S, Throttle
from replicas.events import Event, Finish
from replicas.masking.client import MaskClient
from replicas.request import ScoringRequest
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Group, Sequence
from replicas.speculation.proposer import SpeculationContext

Choice = Generation | Scoring
"""What steers one sequence."""


@dataclass
class Progress:
    """What happened since the last step. A job that failed is gone, with all its choices."""

    events: dict[Job, list[Event]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[Job, Exception] = field(default_factory=dict)


class Jobs:
    def __init__(
        self, scheduler: Scheduler, mask_client: MaskClient[Job], speculation: SpeculationContext
    ) -> None:
        self.generations: dict[Sequence, Choice] = {}
        self.progress = Progress()
        self.totals: Counter[str] = Counter()
        self.throttle = Throttle()
        self._scheduler = scheduler
        self._mask_client = mask_client
        self._speculation = speculation
        self._starting: dict[Choice, Iterator[list[Event]]] = {}
        self._groups: WeakValueDictionary[str | Job, Group] = WeakValueDictionary()

    @property
    def starting(self) -> set[Job]:
        return {generation.job for generation in self._starting}

    def add(self, job: Job) -> None:
        group = self._groups.setdefault(job.request.group_id or job, Group(job.request.priority))
        for choice, delivered in job.request.unfinished().items():
            generation: Choice
            if isinstance(job.request, ScoringRequest):
                generation = scoring_of(job, choice, group, self._scheduler, self._speculation.vocabulary)
                self._starting[generation] = generation.start()
            else:
                generation = Generation(job, choice, group, self._scheduler, self._speculation)
                self._starting[generation] = generation.start(delivered)
            self._scheduler.add(generation.sequence)
            self.generations[generation.sequence] = generation

    def start(self) -> None:
        """Goes on with each new job, for as long as its share of a step lasts."""
        for generation, steps in list(self._starting.items()):
            while generation in self._starting and not self.throttle.has_had_its_share(generation.job):
                with self.working_on(generation.job):
                    if (events := next(steps, None)) is None:
                        del self._starting[generation]
                    else:
                        self.record(generation, events)

    @contextmanager
    def working_on(self, job: Job) -> Iterator[None]:
        """The time is charged to the job, and an error fails it alone."""
        try:
            with time_limit(GUIDE_LIMIT_S) as limit:
                yield
            self.throttle.spend(job, limit.spent)
        except Exception as error:
            self.fail(job, error)

    def record(self, generation: Choice, events: list[Event]) -> None:
        if events:
            self.progress.events[generation.job] += events
        if events and isinstance(finish := events[-1], Finish):
            self.totals.update(
                prompt_tokens=len(generation.job.request.prompt_ids),
                cached_prompt_tokens=finish.cached_prompt_tokens,
                generated_tokens=finish.completion_tokens,
                rewound_tokens=generation.rewound_tokens,
                early_closes=finish.constraint_status in ("closed_early", "substituted"),
            )
            self._retire(generation)
        elif isinstance(generation, Generation) and (successor := generation.successor):
            self._mask_client.forget(generation)
            self._starting.pop(generation, None)
            self.generations[generation.sequence], self._starting[successor] = successor, successor.start()

    def fail(self, job: Job, error: Exception) -> None:
        self.totals["invalid_answers"] += isinstance(error, InvalidAnswerError)
        self.progress.failures[job] = error
        self.abort(job)

    def abort(self, job: Job) -> None:
        for generation in self.generations_of(job):
            self._retire(generation)

    def generations_of(self, job: Job) -> list[Choice]:
        return [each for each in self.generations.values() if each.job is job]

    def _retire(self, generation: Choice) -> None:
        self._scheduler.remove(generation.sequence)
        self._mask_client.forget(generation)
        self._starting.pop(generation, None)
        del self.generations[generation.sequence]
