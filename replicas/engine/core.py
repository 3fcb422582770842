"""The engine without threads or an event loop: add jobs, and step until they are done."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch

from grammar_cache.pool.children import start_fork_server
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.engine.generation import Generation, Job, Sampled
from replicas.engine.jobs import Jobs, Progress
from replicas.engine.long_prompts import LongPrompts
from replicas.masking.client import MaskClient, Wanted
from replicas.model.checkpoints.reading import read_checkpoint
from replicas.model.loading import ReadCheckpoint
from replicas.model.runner import ModelRunner
from replicas.request import GenerationRequest, Sampling
from replicas.sampling.favourites import Favourites, favourites_of
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw, sample
from replicas.scheduling.batch import Batch
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Span
from replicas.settings import EngineSettings
from replicas.speculation.proposer import SpeculationContext

MASK_WAIT_S = 0.1
"""How long a step waits for its masks. A job whose masks are later is fed again."""

_Drafts = list[tuple[Generation, tuple[int, ...]]]
"""The generations that get a token in a step, in the order of their logits, each with its draft."""


@dataclass(frozen=True)
class _InFlight:
    """A step that has been launched. On a GPU, its tensors may still be being computed."""

    drafts: _Drafts
    masked_rows: list[int]
    """For each draft, how many of its rows got their mask in time. The others count for nothing."""
    draws: list[Draw]
    logits: torch.Tensor
    token_ids: torch.Tensor
    favourites: Favourites


_NO_LOGITS = _InFlight([], [], [], torch.empty(0), torch.empty(0), Favourites(*torch.empty(3, 0)))


class EngineCore:
    def __init__(
        self, settings: EngineSettings, vocabulary: Vocabulary, read: ReadCheckpoint = read_checkpoint
    ) -> None:
        self._max_model_len = settings.max_model_len
        self._vocabulary = vocabulary
        start_fork_server()
        self._runner = ModelRunner(settings, read)
        self._pool = pool = self._runner.new_pool()
        share_prefill = "shared_prefill" in settings.optimisations
        self._free_rows = self._runner.backend.memory_bound_tokens
        self._scheduler = Scheduler(
            pool, settings.max_batch_size, settings.max_step_tokens, share_prefill, self._free_rows
        )
        self._max_step_tokens = settings.max_step_tokens
        self._masks = TokenMasks(vocabulary, settings.max_step_tokens, self._runner.backend.device)
        self._mask_client = MaskClient[Job](vocabulary)
        self._jobs = Jobs(self._scheduler, self._mask_client, SpeculationContext(settings, vocabulary))
        self._generations, self._throttle = self._jobs.generations, self._jobs.throttle
        self._in_flight: _InFlight | None = None
        self._long_prompts = LongPrompts(settings.max_step_tokens)
        self._warm_up_sampling()

    @property
    def has_work(self) -> bool:
        progress = self._jobs.progress
        return bool(self._generations or self._in_flight or progress.events or progress.failures)

    def stats(self) -> dict[str, float]:
        """Gauges and running totals, for metrics. Any thread may ask."""
        running = len(self._scheduler.running)
        return {
            **self._jobs.totals.copy(),
            "running_sequences": running,
            "waiting_sequences": len(self._generations) - running,
            "kv_cache_use": self._pool.use,
        }

    def add(self, job: Job) -> None:
        with self._jobs.working_on(job):
            self._check_runnable(job.request)
            self._jobs.add(job)

    def abort(self, job: Job) -> None:
        """Frees whatever the job still holds."""
        self._jobs.abort(job)

    def step(self) -> Progress:
        self.launch()
        return self.collect()

    @torch.inference_mode()
    def launch(self) -> None:
        """Starts a step, and does not wait for a GPU. Jobs may be added and aborted before `collect`."""
        self._throttle.renew_shares()
        self._jobs.start()
        self._receive_masks()
        if not (spans := self._schedule()):
            self._receive_masks(0 if self._jobs.starting else MASK_WAIT_S)
        self._long_prompts.begin_step(spans := self._with_drafts(spans))
        drafts, logits = self._forward(spans)
        # A GPU is still computing the logits. On a CPU, masks made any sooner would take a core from them.
        self._receive_masks(MASK_WAIT_S, until=self._order_masks(drafts))
        self._in_flight = self._sample(drafts, logits) if drafts else _NO_LOGITS

    @torch.inference_mode()
    def collect(self) -> Progress:
        """Waits for the tokens of the step that was launched, and hands each to its generation."""
        step, self._in_flight = self._in_flight or _NO_LOGITS, None
        token_ids, logits, log_totals = (each.tolist() for each in step.favourites)
        favourites = map(dict, map(zip, token_ids, logits))
        rows = map(Sampled, step.token_ids.tolist(), step.logits, step.draws, favourites, log_totals)
        self._throttle.renew_shares()
        self._long_prompts.end_step(self._scheduler.running)
        for (generation, draft), masked in zip(step.drafts, step.masked_rows, strict=True):
            own_rows, job = list(islice(rows, len(draft) + 1))[:masked], generation.job
            if generation.sequence not in self._generations:
                continue
            if not own_rows or self._throttle.has_had_its_share(job):
                # Its last token is fed again in a later step.
                self._scheduler.rewind(generation.sequence, len(generation.sequence.tokens))
                continue
            with self._jobs.working_on(job):
                events, accepted = generation.advance(draft[: masked - 1], own_rows)
                self._jobs.totals.update(drafted_tokens=len(draft), accepted_draft_tokens=accepted)
                self._jobs.record(generation, events)
        progress, self._jobs.progress = self._jobs.progress, Progress()
        return progress

    def _schedule(self) -> list[Span]:
        """Slow grammars and long prompts sit out only while others have work."""
        unready = self._mask_client.awaited | self._jobs.starting
        throttled, skipped, yielding = self._throttle.throttled(), set(), set()
        for sequence, generation in self._generations.items():
            if generation.job in unready:
                skipped.add(sequence)
            elif generation.job in throttled or (sequence.is_long and self._long_prompts.must_yield):
                yielding.add(sequence)
        schedule = partial(self._scheduler.schedule, long_tokens=self._long_prompts.chunk_tokens)
        return schedule(skipped | yielding) or schedule(skipped)

    def _with_drafts(self, spans: list[Span]) -> list[Span]:
        """Adds draft tokens. The larger the batch, the likelier to be accepted a token must be."""
        decoding = [index for index, span in enumerate(spans) if span.logits]
        min_acceptance = len(decoding) / (len(decoding) + self._free_rows)
        room = self._max_step_tokens - sum(map(len, spans))
        choices = Counter(spans[index].sequence.group for index in decoding)
        # Beside others, a request with several choices drafts only what costs next to nothing.
        shares = {group: self._free_rows if 1 < n < len(decoding) else room for group, n in choices.items()}
        for index in decoding:
            sequence = spans[index].sequence
            generation = self._generations.get(sequence)
            if not generation or self._mask_client.has_rows(generation):
                continue  # a mask that came late serves for one token
            if not self._throttle.has_had_its_share(job := generation.job):
                with self._jobs.working_on(job):
                    draft = generation.propose(min(room, shares[sequence.group]), min_acceptance)
                    spans[index] = self._scheduler.with_draft(spans[index], draft)
                    room -= len(spans[index].draft)
                    shares[sequence.group] -= len(spans[index].draft)
        return spans

    def _order_masks(self, drafts: _Drafts) -> set[Job]:
        wanted: dict[Job, list[Wanted]] = defaultdict(list)
        for generation, draft in drafts:
            is_live = generation.sequence in self._generations
            if is_live and generation.guide and not self._mask_client.has_rows(generation):
                wanted[generation.job].append(Wanted(generation, generation.guide, draft))
        self._mask_client.order(wanted)
        return set(wanted)

    def _receive_masks(self, seconds: float = 0, until: set[Job] | None = None) -> None:
        self._mask_client.receive(seconds, until)
        while self._mask_client.failures:
            job, error = self._mask_client.failures.popitem()
            if self._jobs.generations_of(job):
                self._jobs.fail(job, error)

    def _forward(self, spans: list[Span]) -> tuple[_Drafts, torch.Tensor]:
        """A batch that runs out of memory is halved, so that only what cannot run alone fails."""
        spans = [span for span in spans if span.sequence in self._generations]
        if spans and (logits := self._runner.run_if_it_fits(Batch.of(spans))) is not None:
            self._scheduler.commit(spans)
            return [(self._generations[span.sequence], span.draft) for span in spans if span.logits], logits
        if half := len(spans) // 2:
            first, first_logits = self._forward(spans[:half])
            first_logits = first_logits.clone()  # the next run may overwrite them
            second, second_logits = self._forward(spans[half:])
            return first + second, torch.cat((first_logits, second_logits))
        if spans:
            self._jobs.fail(
                self._generations[spans[0].sequence].job, MemoryError("One step ran out of memory.")
            )
        return [], torch.empty(0, device=self._runner.backend.device)

    def _sample(self, drafts: _Drafts, logits: torch.Tensor) -> _InFlight:
        draws: list[Draw] = []
        masked_rows = []
        favourites = favourites_of(logits)
        for generation, draft in drafts:
            allowed: list[np.ndarray | None] = [None] * (len(draft) + 1)
            masked_rows.append(0 if generation.guide else len(allowed))
            if rows := self._mask_client.take_rows(generation):
                masked_rows[-1] = count = min(len(rows.bitmask), len(allowed))
                allowed[:count] = rows.bitmask[:count]
                self._throttle.charge(generation.job, rows.cpu_seconds)
            generation.fill_masks(self._masks, len(draws), allowed)
            draws += generation.draws(draft)
        self._masks.apply(logits)
        return _InFlight(drafts, masked_rows, draws, logits, sample(logits, draws), favourites)

    @torch.inference_mode()
    def _warm_up_sampling(self) -> None:
        """A GPU compiles and loads kernels on first use, which should not fall to a request."""
        draw = Draw(GenerationRequest([0], 1, sampling=Sampling(top_p=0.9)), choice=0, output=[])
        # Triton compiles xgrammar's kernel for one row, for a multiple of 16, and for any other number.
        for rows in (1, 2, 16):
            shape = min(rows, self._max_step_tokens), len(self._vocabulary.tokens)
            logits = torch.zeros(shape, device=self._runner.backend.device)
            favourites_of(logits)
            self._masks.apply(logits)
            sample(logits, [draw] * len(logits)).tolist()

    def _check_runnable(self, request: GenerationRequest) -> None:
        """The ingress checks these too. Here, a mistake would stall or crash the whole batch."""
        prompt, size = request.prompt_ids, len(self._vocabulary.tokens)
        if not prompt or len(prompt) + request.max_tokens > self._max_model_len:
            raise ValueError(
                f"The prompt must not be empty, and with max_tokens must fit {self._max_model_len}."
            )
        if not all(0 <= token_id < size for token_id in (*prompt, *request.sampling.logit_bias)):
            raise ValueError(f"Token ids must be between 0 and {size - 1}.")
