"""The engine without threads or an event loop: add jobs, and step until they are done."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import torch

from grammar_cache.errors import InvalidAnswerError
from grammar_cache.vocabulary import Vocabulary
from replicas.drafting.drafter import Drafting
from replicas.events import Event, Finish
from replicas.generation import Generation, Job
from replicas.model.loading import ReadWeights, read_checkpoint
from replicas.model.runner import PAGE_SIZE, ModelRunner
from replicas.pacing import Pacing
from replicas.request import GenerationRequest, Sampling
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw, sample
from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings


@dataclass
class Progress:
    """What happened since the last step. A job that failed is gone, with all its choices."""

    events: dict[Job, list[Event]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[Job, Exception] = field(default_factory=dict)


class EngineCore:
    def __init__(
        self, settings: EngineSettings, vocabulary: Vocabulary, read: ReadWeights = read_checkpoint
    ) -> None:
        self._max_model_len = settings.max_model_len
        self._vocabulary = vocabulary
        self._runner = ModelRunner(settings, read)
        self._pool = pool = PagePool(self._runner.page_count, PAGE_SIZE)
        share_prefill = "shared_prefill" in settings.levers
        self._scheduler = Scheduler(pool, settings.max_batch_size, settings.max_step_tokens, share_prefill)
        self._max_step_tokens = settings.max_step_tokens
        self._masks = TokenMasks(vocabulary, settings.max_step_tokens, self._runner.device)
        self._drafting = Drafting(settings, vocabulary)
        self._generations: dict[Sequence, Generation] = {}
        self._progress = Progress()
        self._pacing = Pacing()
        self._totals: Counter[str] = Counter()
        self._warm_up_sampling()

    @property
    def has_work(self) -> bool:
        return bool(self._generations or self._progress.events or self._progress.failures)

    def readings(self) -> dict[str, float]:
        """Gauges and running totals, for metrics. Any thread may ask."""
        running = self._scheduler.running
        return {
            **self._totals.copy(),
            "running_sequences": running,
            "waiting_sequences": len(self._generations) - running,
            "kv_cache_use": 1 - self._pool.available / self._runner.page_count,
        }

    def add(self, job: Job) -> None:
        with self._failing_alone(job):
            self._check_runnable(job.request)
            for choice, delivered in job.request.unfinished().items():
                generation = Generation(job, choice, self._drafting)
                self._generations[generation.sequence] = generation
                self._scheduler.add(generation.sequence)
                self._record(generation, generation.start(delivered))

    def abort(self, job: Job) -> None:
        """Frees whatever the job still holds."""
        for generation in [each for each in self._generations.values() if each.job is job]:
            self._retire(generation)

    @torch.inference_mode()
    def step(self) -> Progress:
        spans = self._scheduler.schedule(resting=self._pacing.resting()) or self._scheduler.schedule()
        self._run(self._with_drafts(spans))
        progress, self._progress = self._progress, Progress()
        return progress

    def _run(self, spans: list[Span]) -> None:
        """A step that runs out of memory is halved, so that only what cannot run alone fails."""
        if not (spans := [span for span in spans if span.sequence in self._generations]):
            return
        logits = self._runner.run_if_it_fits(spans)
        if logits is None and len(spans) == 1:
            self._fail(self._generations[spans[0].sequence].job, MemoryError("One step ran out of memory."))
        elif logits is None:
            self._run(spans[: len(spans) // 2])
            self._run(spans[len(spans) // 2 :])
        else:
            self._scheduler.commit(spans)
            if drafts := [(self._generations[span.sequence], span.draft) for span in spans if span.logits]:
                self._sample(drafts, logits)

    @torch.inference_mode()
    def _warm_up_sampling(self) -> None:
        """A GPU compiles and loads kernels on first use, which should not fall to a request."""
        draw = Draw(GenerationRequest([0], 1, sampling=Sampling(top_p=0.9)), choice=0, output=[])
        # Triton compiles xgrammar's kernel for one row, for a multiple of 16, and for any other number.
        for rows in (1, 2, 16):
            shape = min(rows, self._max_step_tokens), len(self._vocabulary.tokens)
            logits = torch.zeros(shape, device=self._runner.device)
            self._masks.apply(logits)
            sample(logits, [draw] * len(logits))

    def _with_drafts(self, spans: list[Span]) -> list[Span]:
        """A drafted token must be likely to repay its share of the step, which grows with the batch."""
        decoding = [index for index, span in enumerate(spans) if span.logits]
        least_odds = len(decoding) / (len(decoding) + self._runner.idle_tokens)
        room = self._max_step_tokens - sum(map(len, spans))
        for index in decoding:
            generation = self._generations.get(spans[index].sequence)
            if generation:
                with self._failing_alone(generation.job), self._pacing.timing(generation.sequence):
                    spans[index] = self._scheduler.with_draft(
                        spans[index], generation.propose(room, least_odds)
                    )
                    room -= len(spans[index].draft)
        return spans

    def _sample(self, drafts: list[tuple[Generation, tuple[int, ...]]], logits: torch.Tensor) -> None:
        """A GPU is still computing `logits` while the masks are filled. Only `sample` waits for it."""
        draws: list[Draw] = []
        for generation, draft in drafts:
            with self._failing_alone(generation.job), self._pacing.timing(generation.sequence):
                generation.fill_masks(self._masks, len(draws), draft)
            draws += generation.draws(draft)
        self._masks.apply(logits)
        rows = zip(sample(logits, draws), logits, draws, strict=True)
        for generation, draft in drafts:
            own_rows = list(islice(rows, len(draft) + 1))
            if generation.job not in self._progress.failures:
                with self._failing_alone(generation.job), self._pacing.timing(generation.sequence):
                    self._verify(generation, draft, own_rows)

    def _verify(
        self,
        generation: Generation,
        draft: tuple[int, ...],
        rows: list[tuple[int | None, torch.Tensor, Draw]],
    ) -> None:
        """Each token is drawn as it would be alone. A row counts only if the draft before it came true."""
        tokens = generation.sequence.tokens
        self._totals["drafted_tokens"] += len(draft)
        for row, drafted in zip(rows, (*draft, None), strict=True):
            known = len(tokens)
            self._record(generation, generation.advance(*row))
            if generation.finished or tokens[known:] != [drafted]:
                return
            self._scheduler.commit_drafted(generation.sequence)
            self._totals["accepted_draft_tokens"] += 1

    def _record(self, generation: Generation, events: list[Event]) -> None:
        if events:
            self._progress.events[generation.job] += events
        if events and isinstance(finish := events[-1], Finish):
            self._totals.update(
                prompt_tokens=len(generation.job.request.prompt_ids),
                cached_prompt_tokens=finish.cached_prompt_tokens,
                generated_tokens=finish.completion_tokens,
                early_closes=finish.constraint_status in ("closed_early", "substituted"),
            )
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
            self._fail(job, error)

    def _fail(self, job: Job, error: Exception) -> None:
        self._totals["invalid_answers"] += isinstance(error, InvalidAnswerError)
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
