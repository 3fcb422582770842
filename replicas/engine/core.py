"""The engine without threads or an event loop: add jobs, and step until they are done."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from grammar_cache.pool.children import start_fork_server
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.engine.generation import Generation
from replicas.engine.job import Job, Sampled
from replicas.engine.jobs import Choice, Jobs, Progress
from replicas.engine.long_prompts import LongPrompts
from replicas.engine.overlap import Overlap, other_half
from replicas.errors import InputError
from replicas.masking.client import MaskClient, Wanted
from replicas.model.backends.interface import QueuedStep
from replicas.model.checkpoints.reading import read_checkpoint
from replicas.model.loading import ReadCheckpoint
from replicas.model.runner import ModelRunner
from replicas.parallel.ranks import JoinedRanks
from replicas.request import GenerationRequest, Sampling, ScoringRequest
from replicas.sampling.favourites import Favourites, favourites_of
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw, sample
from replicas.scheduling.batch import Batch
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Span
from replicas.settings import DRAFTS, EngineSettings
from replicas.speculation.proposer import SpeculationContext

MASK_WAIT_S = 0.1
"""How long a step waits for its masks. A job whose masks are later is fed again."""

_Drafts = list[tuple[Choice, tuple[int, ...]]]
"""The generations that get a token in a step, in the order of their logits, each with its draft."""


class _Fed(NamedTuple):
    """A step that has been launched. On a GPU, its logits may still be being computed."""

    drafts: _Drafts
    logits: torch.Tensor
    masks_ordered: set[Job]
    queued: QueuedStep | None


class _Drawn(NamedTuple):
    """A step whose tokens are being drawn."""

    fed: _Fed
    masked_rows: list[int]
    """For each draft, how many of its rows got their mask in time. The others count for nothing."""
    draws: list[Draw]
    token_ids: torch.Tensor
    favourites: Favourites
    masks_s: float


class EngineCore:
    def __init__(
        self,
        settings: EngineSettings,
        vocabulary: Vocabulary,
        read: ReadCheckpoint = read_checkpoint,
        ranks: JoinedRanks | None = None,
    ) -> None:
        self._max_model_len = settings.max_model_len
        self._vocabulary = vocabulary
        start_fork_server()
        self.runner = ModelRunner(settings, read, ranks)
        self._pool = pool = self.runner.new_pool()
        share_prefill = "shared_prefill" in settings.optimisations
        self._free_rows = self.runner.backend.memory_bound_tokens
        self._scheduler = Scheduler(
            pool, settings.max_batch_size, settings.max_step_tokens, share_prefill, self._free_rows
        )
        self._max_step_tokens, self._max_logit_rows = settings.max_step_tokens, settings.max_logit_rows
        self._masks = TokenMasks(vocabulary, settings.max_logit_rows)
        self._mask_client = MaskClient[Job](vocabulary)
        self._jobs = Jobs(self._scheduler, self._mask_client, SpeculationContext(settings, vocabulary))
        self._generations, self._throttle = self._jobs.generations, self._jobs.throttle
        self._has_drafts = bool(settings.optimisations & DRAFTS)
        self._overlap, self._is_halved = Overlap(), False
        self._fed: _Fed | None = None
        self._drawn: _Drawn | None = None
        """The half that is judged while a GPU computes the other."""
        self._long_prompts = LongPrompts(settings.max_step_tokens)
        self._warm_up_sampling()

    @property
    def has_work(self) -> bool:
        progress = self._jobs.progress
        return bool(self._generations or self._fed or self._drawn or progress.events or progress.failures)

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
            self._check_blocks(job)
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
        self._overlap.begin_step()
        self._throttle.renew_shares()
        self._jobs.start()
        self._receive_masks()
        if not (spans := self._schedule()):
            self._receive_masks(0 if self._jobs.starting or self._drawn else MASK_WAIT_S)
        self._long_prompts.begin_step(spans := self._with_drafts(spans) if self._has_drafts else spans)
        queued = self.runner.backend.begin_step()
        drafts, logits = self._forward(spans)
        if queued:
            queued.end_forward()
        # A GPU is still computing the logits. On a CPU, masks made any sooner would take a core from them.
        self._fed = _Fed(drafts, logits, self._order_masks(drafts), queued)

    @torch.inference_mode()
    def collect(self) -> Progress:
        """Draws the launched step's tokens, and hands them over. Those of a half wait a step."""
        fed, earlier, self._fed, self._drawn = self._fed, self._drawn, None, None
        if earlier:
            self._advance(earlier)
        if fed and fed.drafts:
            self._receive_masks(MASK_WAIT_S, until=fed.masks_ordered)
            # The next forward pass may overwrite the logits.
            drawn = self._sample(fed._replace(logits=fed.logits.clone()) if self._is_halved else fed)
            if self._is_halved:
                self._drawn = drawn
            else:
                self._advance(drawn)
            if fed.queued:
                self._overlap.end_step(len(fed.drafts), drawn.masks_s)
        self._long_prompts.end_step(self._scheduler.running)
        progress, self._jobs.progress = self._jobs.progress, Progress()
        return progress

    def _advance(self, step: _Drawn) -> None:
        with self._overlap.results_of(step.fed.queued) if step.fed.queued else nullcontext():
            token_ids, logits, log_totals = (each.tolist() for each in step.favourites)
            favourites = map(dict, map(zip, token_ids, logits))
            rows = map(Sampled, step.token_ids.tolist(), step.fed.logits, step.draws, favourites, log_totals)
            self._throttle.renew_shares()
            for (generation, draft), masked in zip(step.fed.drafts, step.masked_rows, strict=True):
                self._hand_over(generation, draft, list(islice(rows, len(draft) + 1))[:masked])

    def _hand_over(self, generation: Choice, draft: tuple[int, ...], rows: list[Sampled]) -> None:
        sequence, job = generation.sequence, generation.job
        if sequence not in self._generations or sequence.unfed:  # it was aborted or preempted meanwhile
            return
        if not rows or self._throttle.has_had_its_share(job):
            self._scheduler.rewind(sequence, len(sequence.tokens))  # its last token is fed again later
            return
        with self._jobs.working_on(job):
            events, accepted = generation.advance(draft[: len(rows) - 1], rows)
            if isinstance(generation, Generation):
                self._jobs.totals["drafted_tokens"] += len(draft)
                self._jobs.totals["accepted_draft_tokens"] += accepted
            self._jobs.record(generation, events)

    def _schedule(self) -> list[Span]:
        """Slow grammars and long prompts sit out only while others have work."""
        running = self._scheduler.running
        unready = {generation.job for generation, _ in self._drawn.fed.drafts} if self._drawn else set()
        unready |= self._mask_client.awaited | self._jobs.starting
        self._is_halved = self._overlap.pays(len(running))
        if self._is_halved:
            unready = other_half([self._generations[each] for each in running], unready)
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
        room = min(self._max_step_tokens - sum(map(len, spans)), self._max_logit_rows - len(decoding))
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
        if spans and (logits := self.runner.run_if_it_fits(Batch.of(spans))) is not None:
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
        return [], torch.empty(0, device=self.runner.backend.device)

    def _sample(self, fed: _Fed) -> _Drawn:
        draws: list[Draw] = []
        masked_rows, masks_s = [], 0.0
        favourites = favourites_of(fed.logits)
        for generation, draft in fed.drafts:
            allowed: list[np.ndarray | None] = [None] * (len(draft) + 1)
            masked_rows.append(0 if generation.guide else len(allowed))
            if rows := self._mask_client.take_rows(generation):
                masked_rows[-1] = count = min(len(rows.bitmask), len(allowed))
                allowed[:count] = rows.bitmask[:count]
                self._throttle.charge(generation.job, rows.cpu_seconds)
                masks_s += rows.cpu_seconds
            generation.fill_masks(self._masks, len(draws), allowed)
            draws += generation.draws(draft)
        self._masks.apply(fed.logits)
        token_ids = sample(fed.logits, draws)
        if fed.queued:
            fed.queued.end()
        return _Drawn(fed, masked_rows, draws, token_ids, favourites, masks_s)

    @torch.inference_mode()
    def _warm_up_sampling(self) -> None:
        """Kernels are compiled or loaded on first use, which should not fall to a request."""
        draw = Draw(GenerationRequest([0], 1, sampling=Sampling(top_p=0.9)), choice=0, output=[])
        # Triton compiles xgrammar's kernel for one row, for a multiple of 16, and for any other number.
        for rows in (1, 2, 16):
            shape = min(rows, self._max_logit_rows), len(self._vocabulary.tokens)
            logits = torch.zeros(shape, device=self.runner.backend.device)
            favourites_of(logits)
            self._masks.apply(logits)
            sample(logits, [draw] * len(logits)).tolist()

    def _check_blocks(self, job: Job) -> None:
        longest = max((len(block) for each in job.images for block in each.blocks), default=0)
        if longest > self._max_step_tokens:
            message = (
                f"The model takes an image's {longest} tokens in one step, so `max_step_tokens` is too low."
            )
            raise InputError(message, "invalid_image")

    def _check_runnable(self, request: GenerationRequest) -> None:
        """The ingress checks these too. Here, a mistake would stall or crash the whole batch."""
        prompt, size = request.prompt_ids, len(self._vocabulary.tokens)
        if not prompt or len(prompt) + request.max_tokens > self._max_model_len:
            raise ValueError(
                f"The prompt must not be empty, and with max_tokens must fit {self._max_model_len}."
            )
        questions = request.questions if isinstance(request, ScoringRequest) else ()
        given = [each for question in questions for each in chain(question.token_ids, *question.labels)]
        if not all(0 <= token_id < size for token_id in (*prompt, *given, *request.sampling.logit_bias)):
            raise ValueError(f"Token ids must be between 0 and {size - 1}.")
