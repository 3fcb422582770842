"""A choice whose tokens are supplied rather than sampled. The engine treats it like any other sequence.

A label is fed as a draft, which gives a row of logits for each token. Each row's mask allows only the tokens
to be scored there, so the row's record holds their logits. The sequence is then rewound for the next label.
"""

from collections.abc import Callable, Generator, Iterator
from math import isfinite
from os.path import commonprefix
from typing import cast

import numpy as np

from replicas.confidence.label_scores import Labels, LabelTree, Scores
from replicas.events import Event, Finish, GivenLogprob
from replicas.ipc.records import DRAWN
from replicas.request import ScoringRequest
from replicas.workers.masks import MaskRows
from replicas.workers.row import LEAST_LOGPROB, drawn_in, listed_in
from replicas.workers.tokens import SequenceTokens
from replicas.workers.worker_job import WorkerJob

Work = Generator[Labels | None, Scores, Finish]
"""A coroutine that yields labels and is sent their scores. Before the first, it may yield None to pause."""

_MAX_ROWS = 64
"""The most rows in one step, so that a long label delays others no more than a long prompt does."""


class Scoring:
    is_scoring = True

    def __init__(
        self,
        job: WorkerJob,
        tokens: SequenceTokens,
        masks: MaskRows,
        mask_rows: list[int],
        work: Callable[["Scoring"], Work],
    ) -> None:
        self.tokens, self.mask_rows = tokens, mask_rows
        self.draft: tuple[int, ...] = ()
        self.num_cached_tokens = 0
        self._masks, self._vocabulary, self._work = masks, job.context.vocabulary, work(self)
        self._alternatives = job.request.top_logprobs if isinstance(job.request, ScoringRequest) else None
        self._asked: list[list[int]] = []
        """For each row of the next step, the tokens that it scores."""
        self._label: list[int] = []
        """The label whose first tokens the sequence holds now."""
        self._finish: Finish | None = None

    @classmethod
    def of_question(cls, job: WorkerJob, choice: int, masks: MaskRows) -> "Scoring":
        prompt, question = job.request.prompt_ids, cast(ScoringRequest, job.request).questions[choice]

        def work(scoring: Scoring) -> Work:
            scores = yield Labels([*prompt, *question.token_ids], question.labels)
            return Finish(choice, "stop", None, 0, min(scoring.num_cached_tokens, len(prompt)), scores=scores)

        return cls(job, SequenceTokens([]), masks, [], work)

    @property
    def is_over(self) -> bool:
        return self._finish is not None

    def start(self) -> Iterator[None]:
        try:
            while (labels := next(self._work)) is None:
                yield
            self._begin(labels)
            self._seek_next_position()
        except StopIteration as stop:
            self._finish = stop.value

    def advance(self, records: np.ndarray, first: int, sampled: list[int]) -> None:
        rows = zip(self._asked, records[first : first + len(sampled)], strict=False)
        self._tree.read([self._scores_in(record, token_ids) for token_ids, record in rows])
        try:
            self._seek_next_position()
        except StopIteration as stop:
            self._finish = stop.value

    def prepare(self, min_acceptance: float) -> None:
        self._asked = self._tree.wanted(_MAX_ROWS, DRAWN)
        self.draft = tuple(token_ids[0] for token_ids in self._asked[:-1])
        self._masks.extend(self.mask_rows, len(self._asked))
        for row, token_ids in zip(self.mask_rows, self._asked, strict=False):
            self._masks.array[row] = self._masks.packed(token_ids)

    def take_events(self) -> list[Event]:
        return []

    def finish(self) -> Finish:
        assert self._finish
        return self._finish

    def _begin(self, labels: Labels) -> None:
        self._tree, self._context_length, self._label = LabelTree(labels), len(labels.context), []
        self._replace_from(0, labels.context)

    def _seek_next_position(self) -> None:
        """Moves the sequence to the next position that needs logits.

        Raises `StopIteration` when none is left.
        """
        while (sought := self._tree.seek()) is None:
            self._begin(cast(Labels, self._work.send(self._tree.scores())))
        label, depth = sought
        if label is self._label:
            self.tokens.ids += label[len(self.tokens.ids) - self._context_length : depth]
        else:
            self._label = label
            self._replace_from(self._context_length, label[:depth])

    def _replace_from(self, start: int, token_ids: list[int]) -> None:
        """Replaces the tokens from `start` on with `token_ids`, keeping the common prefix, which is in the KV
        cache.
        """
        kept = len(commonprefix([self.tokens.ids[start:], token_ids]))  # noqa: RUF071 (these are not file paths)
        self.tokens.cut(start + kept)
        self.tokens.ids += token_ids[kept:]

    def _scores_in(self, record: np.void, token_ids: list[int]) -> list[GivenLogprob]:
        log_total, logits, spelling = (
            float(record["listed_log_total"]),
            drawn_in(record),
            self._vocabulary.spelling,
        )
        if not isfinite(log_total):
            raise RuntimeError("No token can be scored: the logits are not finite.")
        alternatives, rank = tuple[GivenLogprob, ...](), None
        if self._alternatives is not None:  # then there is one label, so its token is the sampled one
            listed, rank = enumerate(listed_in(record, self._alternatives), 1), int(record["rank"])
            alternatives = tuple(
                GivenLogprob(spelling(each), logprob, token_id=each, rank=place)
                for place, (each, logprob) in listed
            )
        logprobs = (logits[each] - log_total if each in logits else LEAST_LOGPROB for each in token_ids)
        return [
            GivenLogprob(spelling(each), logprob, alternatives, token_id=each, rank=rank)
            for each, logprob in zip(token_ids, logprobs, strict=True)
        ]
