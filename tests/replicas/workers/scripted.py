"""A real worker and the real sampler, with a function in place of the model. It draws greedily."""

from unittest.mock import patch

import torch

from replicas.ipc.messages import Start, StepReport
from replicas.ipc.records import Listing
from replicas.model.backends.cpu.sampling import CpuSampling
from replicas.request import Sampling
from replicas.sampling.draw import Draw, DrawnRow
from replicas.sampling.sampler import Sampler
from replicas.scheduling.sequence import Sequence
from replicas.workers.generation import Generation
from tests.replicas.engine.inline import worker_and_masks


class ScriptedEngine:
    """For one choice at a time. It feeds no drafts."""

    def __init__(self, context):
        self.worker, self._masks = worker_and_masks(context)
        self._sampler = Sampler(CpuSampling(), 1, len(context.vocabulary.tokens), torch.device("cpu"))

    def start(self, request, constraint):
        """This and `step` return the events so far."""
        self.tokens, self.steps = [], 0
        self._listing = None if request.top_logprobs is None else Listing.ALLOWED
        self.worker.abort(1)
        self.worker.start(Start(1, request, constraint, is_streamed=True))
        return self._listen(lambda: None)

    def step(self, logits, min_acceptance=1):
        verdict = self.verdict
        draw = Draw(Sampling(temperature=0), 0, 0, 0, Listing.ALL if verdict.is_scoring else self._listing)
        bitmask = self._masks.rows[verdict.mask_rows[:1]]
        records = self._sampler.sample(
            logits.float()[None].clone(), bitmask, [DrawnRow(0, draw, Sequence([]))]
        )
        self.steps += 1
        report = StepReport([(verdict.number, 1, 0)], records.numpy().tobytes(), min_acceptance)
        return self._listen(lambda: self.worker.handle_report(report))

    def _listen(self, work):
        """The last verdict lacks the last token, so `finished` keeps the tokens and the constraint."""
        finish = Generation.finish

        def noted(generation):
            self.finished = list(generation.tokens.ids), generation._job.constraint
            return finish(generation)

        with patch.object(Generation, "finish", noted):
            work()
            while self.worker.has_background_work:
                self.worker.work_in_background()
        if reply := self.worker.take_reply():
            for verdict in reply.verdicts:
                self.verdict, self.tokens[verdict.keep :] = verdict, verdict.token_ids
        self._masks.remap()
        self.worker.gather_events(0, 0)
        news = self.worker.take_updates()
        if news and news.failures:
            raise news.failures[1]
        return news.events.get(1, []) if news else []
