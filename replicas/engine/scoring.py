"""A choice whose tokens are given rather than drawn. A step takes it for a `Generation` that is never wrong.

A label is fed as a draft, which yields a row of logits for each token. Then it is taken back for the next.
"""

from collections.abc import Generator, Iterable, Iterator
from typing import cast

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.engine.job import Job, Sampled
from replicas.events import Event, Finish
from replicas.request import GenerationRequest, Sampling, ScoringRequest
from replicas.sampling.masks import TokenMasks
from replicas.sampling.sampler import Draw
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Group, Sequence
from replicas.scoring.labels import Labels, LabelTree, Scores

Work = Generator[Labels | None, Scores, Finish]
"""It is sent the scores of the labels that it yields. Before the first, it may yield None to pause."""

_MOST_ROWS = 64
"""In one step, so that a long label holds others up no more than a long prompt does."""
_UNUSED_DRAW = Draw(GenerationRequest([], 0, sampling=Sampling(temperature=0)), 0, [])


class Scoring:
    guide = None
    rewound_tokens = 0

    def __init__(
        self, job: Job, sequence: Sequence, scheduler: Scheduler, vocabulary: Vocabulary, work: Work
    ) -> None:
        self.job, self.sequence = job, sequence
        self._scheduler, self._vocabulary, self._work = scheduler, vocabulary, work
        self._alternatives = job.request.top_logprobs if isinstance(job.request, ScoringRequest) else None

    def start(self) -> Iterator[list[Event]]:
        try:
            while (labels := next(self._work)) is None:
                yield []
        except StopIteration as stop:
            yield [stop.value]
        else:
            self._tree = LabelTree(labels, self._vocabulary, self._alternatives)
            yield self._go_on(())

    def propose(self, limit: int, min_acceptance: float) -> list[int]:
        return self._tree.draft(min(limit, _MOST_ROWS - 1))

    def draws(self, draft: tuple[int, ...]) -> list[Draw]:
        return [_UNUSED_DRAW] * (len(draft) + 1)

    def fill_masks(self, masks: TokenMasks, first_row: int, allowed: Iterable[object]) -> None:
        for row, _ in enumerate(allowed, first_row):
            masks.allow_all(row)

    def advance(self, draft: tuple[int, ...], rows: list[Sampled]) -> tuple[list[Event], int]:
        self._tree.read([row.logits for row in rows])
        return self._go_on(draft), len(draft)

    def _go_on(self, fed: tuple[int, ...]) -> list[Event]:
        while (sought := self._tree.seek()) is None:
            try:
                labels = cast(Labels, self._work.send(self._tree.scores()))
            except StopIteration as stop:
                return [stop.value]
            self._tree = LabelTree(labels, self._vocabulary, self._alternatives)
        tokens = self.sequence.tokens
        if sought[: len(tokens)] == tokens:  # what it needs of the draft is in the cache already
            for drafted, needed in zip(fed, sought[len(tokens) : -1], strict=False):
                if drafted != needed:
                    break
                tokens.append(drafted)
                self._scheduler.commit_drafted(self.sequence)
        self._scheduler.redirect(self.sequence, sought)
        return []


def scoring_of(job: Job, choice: int, group: Group, scheduler: Scheduler, vocabulary: Vocabulary) -> Scoring:
    """For one question of a scoring request."""
    request = cast(ScoringRequest, job.request)
    question = request.questions[choice]
    sequence = job.new_sequence([*request.prompt_ids, *question.token_ids], group)

    def work() -> Work:
        scores = yield Labels(list(sequence.tokens), question.labels)
        return Finish(
            choice, "stop", None, 0, min(sequence.reused or 0, len(request.prompt_ids)), scores=scores
        )

    return Scoring(job, sequence, scheduler, vocabulary, work())
