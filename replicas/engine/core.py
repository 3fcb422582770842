"""The engine's step (schedule, forward, sample, report). `process.py` runs it in a loop.

A sequence is ready to be scheduled once its worker has sent a verdict on its last token. On a GPU a sequence
may also run one token ahead, as in vLLM's async scheduling: its newest token is fed straight from the device
while the worker judges it, and the resulting logits are used only if the verdict accepts that token.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
import torch

from replicas.engine.inputs import NO_INPUTS, Inputs
from replicas.engine.link import GuidedSequence, WorkerLink
from replicas.ipc.messages import NewSequence, StepReport, Verdict, WorkerReply
from replicas.ipc.records import Listing
from replicas.model.backends.interface import DeviceStep
from replicas.model.runner import ModelRunner
from replicas.request import Sampling
from replicas.sampling.draw import Draw, DrawnRow
from replicas.sampling.kernels import bitmask_width
from replicas.scheduling.batch import Batch
from replicas.scheduling.scheduler import Scheduler, StepLimits
from replicas.scheduling.sequence import Group, Sequence, Span
from replicas.settings import EngineSettings

_LONGEST_WAIT_S = 0.25
_SCORING = Draw(Sampling(temperature=0), seed=0, choice=0, prompt_length=0, listing=Listing.ALL)


class _Launched(NamedTuple):
    """A forward pass that a GPU may still be computing."""

    spans: list[Span]
    logits: torch.Tensor
    device: DeviceStep


class _Sampled(NamedTuple):
    """A step whose row records are being copied from the device."""

    rows: list[tuple[GuidedSequence, int, int]]
    """(sequence, first logit row, number of rows) for each sampled sequence."""
    device: DeviceStep
    ahead: dict[Sequence, int]
    """The sequences that may run ahead in the next step, each with the logit row of its newest token."""


class EngineCore:
    def __init__(
        self,
        runner: ModelRunner,
        settings: EngineSettings,
        listen: Callable[[float], None],
        fail: Callable[[int, Exception], None],
    ) -> None:
        """`listen` waits up to the given seconds for workers' replies, and passes them to `receive`."""
        self.inputs: dict[int, Inputs] = {}
        """Images and adapters by job number, for the jobs that have any."""
        self._runner, self._listen, self._fail = runner, listen, fail
        self._pool, backend = runner.new_pool(), runner.backend
        limits = StepLimits(
            settings.max_batch_size,
            settings.max_step_tokens,
            settings.max_logit_rows,
            backend.memory_bound_tokens,
            backend.long_prompt_tokens,
        )
        self._scheduler = Scheduler(self._pool, limits, "shared_prefill" in settings.optimisations)
        self._may_run_ahead = backend.is_asynchronous and self._pool.keeps_drafts
        self._bitmask = np.zeros((settings.max_logit_rows, bitmask_width(runner.vocabulary_size)), np.int32)
        self._groups: WeakValueDictionary[str | int, Group] = WeakValueDictionary()
        self._sequence_count = 0
        self._sampled: _Sampled | None = None
        self._is_any_worker_free = False
        """Whether a worker has cleared its pending reports since `_wait_for_workers` began."""

    def stats(self) -> dict[str, float]:
        running = len(self._scheduler.running)
        waiting = self._sequence_count - running
        return {"running_sequences": running, "waiting_sequences": waiting, "kv_cache_use": self._pool.use}

    @torch.inference_mode()
    def step(self) -> bool:
        """Returns whether there was work to do. If not, nothing changes until a worker replies."""
        earlier, self._sampled = self._sampled, None
        launched = self._launch(self._scheduler.schedule(earlier.ahead if earlier else {}))
        if earlier:
            self._send_reports(earlier, launched.spans if launched else [])
        sampled = launched and self._sample(launched)
        if sampled and not sampled.ahead:
            self._send_reports(sampled, [])
        else:
            self._sampled = sampled
        return bool(earlier or launched)

    def receive(self, worker: WorkerLink, reply: WorkerReply) -> None:
        for new in reply.new_sequences:
            self._add_sequence(worker, new)
        for verdict in reply.verdicts:
            if sequence := worker.sequences.get(verdict.number):
                self._apply(sequence, verdict)
        for number in reply.ended:
            self._remove(worker, number)
        if reply.report_s is not None:
            worker.pending_reports, worker.last_report_s = worker.pending_reports - 1, reply.report_s
        self._is_any_worker_free |= not worker.pending_reports

    def disconnect(self, worker: WorkerLink) -> None:
        for number in list(worker.sequences):
            self._remove(worker, number)
        worker.pending_reports, self._is_any_worker_free = 0, True

    def _launch(self, spans: list[Span]) -> _Launched | None:
        if not spans:
            return None
        device = self._runner.backend.begin_step()
        spans, logits = self._forward(spans)
        device.end_forward()
        return _Launched(spans, logits, device)

    def _forward(self, spans: list[Span]) -> tuple[list[Span], torch.Tensor]:
        """A batch that runs out of memory is halved, so that only what cannot run alone fails."""
        if (logits := self._runner.run_if_it_fits(Batch.of(spans))) is not None:
            self._scheduler.commit(spans)
            return spans, logits
        if half := len(spans) // 2:
            first, first_logits = self._forward(spans[:half])
            first_logits = first_logits.clone()  # the next forward pass may overwrite the buffer
            second, second_logits = self._forward(spans[half:])
            return first + second, torch.cat((first_logits, second_logits))
        sequence = cast(GuidedSequence, spans[0].sequence)
        self._remove(sequence.worker, sequence.number)
        self._fail(sequence.job, MemoryError("One step ran out of memory."))
        return [], torch.empty(0, self._runner.vocabulary_size, device=self._runner.backend.device)

    def _sample(self, launched: _Launched) -> _Sampled | None:
        rows, custom_rows, first_row, has_drafts = [], list[DrawnRow](), 0, False
        for span in launched.spans:
            sequence = cast(GuidedSequence, span.sequence)
            # Logits that were computed ahead are valid only once the worker has accepted the fed token.
            is_stale = sequence.is_ready or sequence.ahead_token_id is not None or not sequence.pages
            sequence.ahead_token_id = None
            if span.logits and not is_stale:
                self._copy_masks(sequence, first_row, span.logits)
                if sequence.draw.listing or not sequence.draw.is_plain:
                    draft = span.draft
                    custom_rows += [
                        DrawnRow(first_row + n, sequence.draw, sequence, draft[:n])
                        for n in range(span.logits)
                    ]
                rows.append((sequence, first_row, span.logits))
                has_drafts |= bool(sequence.spec_token_ids)
            first_row += span.logits
        if not rows:
            return None
        launched.device.download(self._runner.sample(launched.logits, self._bitmask[:first_row], custom_rows))
        # A step with drafts cannot run ahead: only the verdicts tell how many draft tokens were accepted.
        if has_drafts or not self._may_run_ahead:
            return _Sampled(rows, launched.device, {})
        ahead: dict[Sequence, int] = {
            each: row for each, row, _ in rows if len(each.tokens) + 1 < each.max_length
        }
        return _Sampled(rows, launched.device, ahead)

    def _copy_masks(self, sequence: GuidedSequence, first_row: int, count: int) -> None:
        masks = sequence.worker.masks
        for row, source in enumerate(sequence.mask_rows[:count], first_row):
            if source >= len(masks.rows):
                masks.remap()
            self._bitmask[row] = masks.rows[source]

    def _send_reports(self, sampled: _Sampled, fed_since: list[Span]) -> None:
        """Waits for the device, the only such wait in a step, and sends each worker its row records.

        The reports arrive at `Worker.handle_report`. `fed_since` has the spans of the next step, if that is
        already launched.
        """
        records, forward_s = sampled.device.wait()
        if fed_since:
            drawn = records[:, 0].tolist()  # a record's first integer is its sampled token
            for span in fed_since:
                if span.is_ahead:
                    sequence = cast(GuidedSequence, span.sequence)
                    # A token that is fed ahead is given as `~row`, since its id was still on the device.
                    sequence.ahead_token_id = drawn[~span.token_ids[0]]
                    sequence.unverified_token_ids = (sequence.ahead_token_id,)
        by_worker = defaultdict[WorkerLink, tuple[list[tuple[int, int, int]], list[int]]](lambda: ([], []))
        for sequence, first_row, count in sampled.rows:
            listed, rows = by_worker[sequence.worker]
            listed.append((sequence.number, count, sequence.num_cached_tokens or 0))
            rows += range(first_row, first_row + count)
        min_acceptance = self._min_acceptance(len(sampled.rows))
        for worker, (listed, rows) in by_worker.items():
            if worker.sequences:
                worker.pending_reports += 1
                worker.send(StepReport(listed, records[rows].tobytes(), min_acceptance))
        self._wait_for_workers(
            list(by_worker), {cast(GuidedSequence, each.sequence).worker for each in fed_since}, forward_s
        )

    def _wait_for_workers(self, judging: list[WorkerLink], fed: set[WorkerLink], forward_s: float) -> None:
        """Waits for verdicts for at most one forward pass, since a late verdict costs its sequence one step.

        If no row of the launched step can be sampled until some worker replies, the clock starts at that
        reply.
        """
        began, self._is_any_worker_free = time.perf_counter(), False
        if fed and all(each.replies_within(_LONGEST_WAIT_S) for each in fed):
            self._listen_until(lambda: self._is_any_worker_free, began + _LONGEST_WAIT_S)
        end = time.perf_counter() + forward_s
        awaited = [each for each in judging if each.replies_within(end - began)]
        self._listen_until(lambda: not any(each.pending_reports for each in awaited), end)

    def _listen_until(self, condition: Callable[[], bool], end: float) -> None:
        while not condition() and (left_s := end - time.perf_counter()) > 0:
            self._listen(left_s)

    def _min_acceptance(self, decoding: int) -> float:
        """The chance of acceptance that a draft token needs to repay its row. It grows with the batch.

        Once a GPU is compute-bound, running ahead gains more than drafts, so this is 1. Waiting sequences
        count towards that threshold, since their prefills fill the steps.
        """
        free_rows = self._runner.backend.memory_bound_tokens
        is_compute_bound = self._runner.backend.is_asynchronous and self._sequence_count >= free_rows
        return 1 if is_compute_bound else decoding / (decoding + free_rows)

    def _add_sequence(self, worker: WorkerLink, new: NewSequence) -> None:
        inputs = self.inputs.get(new.job, NO_INPUTS)
        listing = Listing.ALLOWED if new.wants_logprobs else None
        worker.sequences[new.number] = GuidedSequence(
            [],
            group=self._groups.setdefault(new.group_id or new.job, Group(new.priority)),
            salt=inputs.salt + new.cache_salt,
            images=inputs.images,
            adapter=inputs.adapter,
            worker=worker,
            number=new.number,
            job=new.job,
            max_length=new.max_length,
            draw=Draw(new.sampling, new.seed, new.choice, new.prompt_length, listing),
        )
        self._scheduler.add(worker.sequences[new.number])
        self._sequence_count += 1

    def _apply(self, sequence: GuidedSequence, verdict: Verdict) -> None:
        sequence.spec_token_ids, sequence.mask_rows = verdict.spec_token_ids, verdict.mask_rows
        if verdict.is_scoring:
            sequence.draw = _SCORING
        drawn, sequence.ahead_token_id = sequence.ahead_token_id, None
        if drawn is not None and verdict.keep == len(sequence.tokens) and verdict.token_ids == [drawn]:
            self._scheduler.confirm(sequence, drawn)
        else:
            self._scheduler.advance(sequence, verdict.keep, verdict.token_ids)

    def _remove(self, worker: WorkerLink, number: int) -> None:
        if sequence := worker.sequences.pop(number, None):
            self._scheduler.remove(sequence)
            self._sequence_count -= 1
