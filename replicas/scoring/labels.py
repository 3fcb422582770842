"""Scores whole labels. What several start with is computed once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import torch

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import GivenLogprob

Scores = tuple[tuple[GivenLogprob, ...], ...]
"""Each token of each label. A label that was given up has fewer."""


class Labels(NamedTuple):
    context: list[int]
    labels: list[list[int]]
    margin: float = inf
    """A label is given up once its log-probability is this far below that of a whole one."""


@dataclass
class _Node:
    children: dict[int, "_Node"] = field(default_factory=dict)
    scored: GivenLogprob | None = None


class LabelTree:
    """A row of logits scores all the children of one node."""

    def __init__(self, asked: Labels, vocabulary: Vocabulary, alternatives: int | None) -> None:
        self._asked, self._vocabulary, self._alternatives = asked, vocabulary, alternatives
        self._root, self._best = _Node(), -inf
        for label in asked.labels:
            node = self._root
            for token_id in label:
                node = node.children.setdefault(token_id, _Node())
        # In this order, labels that start alike follow each other. The first keeps its turn, to set the mark.
        self._pending = deque([*asked.labels[:1], *sorted(asked.labels[1:])])
        self._depth = 0
        """How many tokens of the first pending label have their score."""

    def seek(self) -> list[int] | None:
        """The tokens after which logits are needed next, if any are."""
        while self._pending:
            label, scored = self._pending[0], self._scored(self._pending[0])
            total, self._depth = sum(each.logprob for each in scored), len(scored)
            if self._depth == len(label):
                self._best = max(self._best, total)
            elif total >= self._best - self._asked.margin:
                return [*self._asked.context, *label[: self._depth]]
            self._pending.popleft()
        return None

    def draft(self, limit: int) -> list[int]:
        """More of the label, to feed with those. Nothing follows its last token."""
        return self._pending[0][self._depth : -1][:limit]

    def read(self, rows: list[torch.Tensor]) -> None:
        """The first row follows the tokens that were sought, and each other a token of the draft."""
        nodes = [self._root, *self._along(self._pending[0])][self._depth :]
        logprobs = torch.stack(rows).log_softmax(dim=1)
        if logprobs.isnan().any():
            raise RuntimeError("No token can be scored: the logits are not finite.")
        for node, row in zip(nodes, logprobs, strict=False):
            token_ids = list(node.children)
            for token_id, logprob in zip(token_ids, row[token_ids].tolist(), strict=True):
                node.children[token_id].scored = self._given(token_id, logprob, row)

    def scores(self) -> Scores:
        return tuple(map(self._scored, self._asked.labels))

    def _given(self, token_id: int, logprob: float, row: torch.Tensor) -> GivenLogprob:
        spelling, logprob = self._vocabulary.spelling, max(logprob, torch.finfo(row.dtype).min)
        if self._alternatives is None:
            return GivenLogprob(spelling(token_id), logprob, token_id=token_id)
        top = row.topk(min(self._alternatives, len(row)))
        alternatives = tuple(
            GivenLogprob(spelling(each), own, token_id=each, rank=rank)
            for rank, (each, own) in enumerate(zip(top.indices.tolist(), top.values.tolist(), strict=True), 1)
        )
        rank = 1 + int((row > logprob).count_nonzero())
        return GivenLogprob(spelling(token_id), logprob, alternatives, token_id=token_id, rank=rank)

    def _along(self, label: list[int]) -> Iterator[_Node]:
        node = self._root
        for token_id in label:
            yield (node := node.children[token_id])

    def _scored(self, label: list[int]) -> tuple[GivenLogprob, ...]:
        return tuple(node.scored for node in self._along(label) if node.scored)
