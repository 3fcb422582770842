"""Scores labels (candidate continuations) through a token trie, so a shared prefix is computed once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import NamedTuple

from replicas.events import GivenLogprob

Scores = tuple[tuple[GivenLogprob, ...], ...]
"""The logprob of each token of each label. A pruned label has fewer entries than tokens."""


class Labels(NamedTuple):
    context: list[int]
    labels: list[list[int]]
    most_labels: int | None = None
    """With a limit, the labels with the likeliest prefixes are scored first, and the others are pruned."""


_MARGIN = 9.0
"""With `most_labels`, a label is pruned once its logprob is this far below the best whole label's."""


@dataclass
class _Node:
    children: dict[int, "_Node"] = field(default_factory=dict)
    scored: GivenLogprob | None = None


class LabelTree:
    """A trie of the labels' tokens. One row of logits scores all the children of a node."""

    def __init__(self, asked: Labels) -> None:
        self._asked = asked
        self._root, self._best, self._labels_scored = _Node(), -inf, 0
        for label in asked.labels:
            node = self._root
            for token_id in label:
                node = node.children.setdefault(token_id, _Node())
        # Sorting puts labels with a shared prefix together. The first label stays first, to set the pruning
        # bar.
        self._pending = deque([*asked.labels[:1], *sorted(asked.labels[1:])])
        self._has_new_scores = False
        self._node, self._depth, self._total = self._root, 0, 0.0
        """How far the first pending label has been scored, and the sum of those logprobs."""

    def seek(self) -> tuple[list[int], int] | None:
        """The label that needs logits next, if any does, and how many of its tokens come before them."""
        while self._pending:
            label = self._pending[0]
            while self._depth < len(label) and (child := self._node.children[label[self._depth]]).scored:
                self._node, self._depth, self._total = (
                    child,
                    self._depth + 1,
                    self._total + child.scored.logprob,
                )
            if self._depth == len(label):
                self._best = max(self._best, self._total)
            elif self._is_worth_a_step():
                return label, self._depth
            self._pending.popleft()
            if self._asked.most_labels and self._has_new_scores:
                self._labels_scored += 1
                self._pending, self._has_new_scores = (
                    deque(sorted(self._pending, key=self._negative_logprob)),
                    False,
                )
            self._node, self._depth, self._total = self._root, 0, 0.0
        return None

    def wanted(self, most_rows: int, most_tokens: int) -> list[list[int]]:
        """For each row along the rest of the label from `seek`: the unscored tokens, that label's own first.

        With `most_labels`, a row asks for all of them. Its record keeps the likeliest, and the rest count as
        impossible.
        """
        node, rows = self._node, []
        for own in self._pending[0][self._depth : self._depth + most_rows]:
            others = (each for each, child in node.children.items() if each != own and not child.scored)
            rows.append([own, *islice(others, None if self._asked.most_labels else most_tokens - 1)])
            node = node.children[own]
        return rows

    def read(self, rows: list[list[GivenLogprob]]) -> None:
        """Stores the scores of the rows that `wanted` asked for, or of the first few of them."""
        node, self._has_new_scores = self._node, True
        for scored in rows:
            for each in scored:
                node.children[each.token_id].scored = each
            node = node.children[scored[0].token_id]

    def scores(self) -> Scores:
        return tuple(map(self._scored, self._asked.labels))

    def _is_worth_a_step(self) -> bool:
        limit = self._asked.most_labels
        is_the_first = self._best == -inf
        return (
            not limit or is_the_first or (self._labels_scored < limit and self._total >= self._best - _MARGIN)
        )

    def _negative_logprob(self, label: list[int]) -> float:
        return -sum(each.logprob for each in self._scored(label))

    def _along(self, label: list[int]) -> Iterator[_Node]:
        node = self._root
        for token_id in label:
            yield (node := node.children[token_id])

    def _scored(self, label: list[int]) -> tuple[GivenLogprob, ...]:
        return tuple(node.scored for node in self._along(label) if node.scored)
