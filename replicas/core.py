"""The engine without threads or an event loop: add jobs, and step until they are done."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from grammar_cache.vocabulary import Vocabulary
from replicas.events import Event
from replicas.generation import Generation, Job
from replicas.model.runner import PAGE_SIZE, ModelRunner
from replicas.request import GenerationRequest
from replicas.sampling.masks import TokenMasks
from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Sequence
from replicas.settings import EngineSettings


@dataclass
class Progress:
    """What happened since the last step. A job that failed is gone, with all its choices."""

    events: dict[Job, list[Event]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[Job, Exception] = field(default_factory=dict)


class EngineCore:
    def __init__(self, settings: EngineSettings, vocabulary: Vocabulary) -> None:
        self._max_model_len = settings.max_model_len
        self._vocabulary = vocabulary
        self._runner = ModelRunner(settings)
        pool = PagePool(self._runner.page_count, PAGE_SIZE)
        self._scheduler = Scheduler(pool, settings.max_batch_size, settings.max_step_tokens)
        self._masks = TokenMasks(vocabulary, settings.max_batch_size)
        self._generations: dict[Sequence, Generation] = {}
        self._progress = Progress()

    @property
    def has_work(self) -> bool:
        return bool(self._generations or self._progress.events or self._progress.failures)

    def add(self, job: Job) -> None:
        with self._failing_alone(job):
            self._check_runnable(job.request)
            for choice in range(job.request.n):
                generation = Generation(job, choice, self._vocabulary)
                self._generations[generation.sequence] = generation
                self._scheduler.add(generation.sequence)
                self._record(generation, generation.settle())

    def abort(self, job: Job) -> None:
        """Frees whatever the job still holds."""
        for generation in [each for each in self._generations.values() if each.job is job]:
            self._retire(generation)

    @torch.inference_mode()
    def step(self) -> Progress:
        if spans := self._scheduler.schedule():
            logits = self._runner.run(spans)
            self._scheduler.commit(spans)
            self._sample([self._generations[span.sequence] for span in spans if span.logits], logits)
        progress, self._progress = self._progress, Progress()
        return progress

    def _sample(self, generations: list[Generation], logits: torch.Tensor) -> None:
        if not generations:
            return
        for row, generation in enumerate(generations):
            with self._failing_alone(generation.job):
                self._masks.fill(row, generation.guide, generation.may_end)
        self._masks.apply(logits)
        for generation, row_logits in zip(generations, logits, strict=True):
            if generation.job not in self._progress.failures:
                with self._failing_alone(generation.job):
                    self._record(generation, generation.advance(row_logits))

    def _record(self, generation: Generation, events: list[Event]) -> None:
        if events:
            self._progress.events[generation.job] += events
        if generation.finished:
            self._retire(generation)
        elif generation.sequence.cached >= len(generation.sequence.tokens):
            self._scheduler.rewind(generation.sequence)

    def _retire(self, generation: Generation) -> None:
        self._scheduler.remove(generation.sequence)
        del self._generations[generation.sequence]

    @contextmanager
    def _failing_alone(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._progress.failures[job] = error
            self.abort(job)

    def _check_runnable(self, request: GenerationRequest) -> None:
        """The ingress checks these too. Here, a mistake would stall or crash the whole batch."""
        prompt, size = request.prompt_ids, len(self._vocabulary.tokens)
        if not prompt or len(prompt) + request.max_tokens > self._max_model_len:
            raise ValueError(
                f"The prompt must not be empty, and with max_tokens must fit {self._max_model_len}."
            )
        if not all(0 <= token_id < size for token_id in (*prompt, *request.sampling.logit_bias)):
            raise ValueError(f"Token ids must be between 0 and {size - 1}.")
