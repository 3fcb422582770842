"""Scores whole labels. What several start with is computed once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import NamedTuple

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
    """A row of logits scores the children of one node."""

    def __init__(self, asked: Labels) -> None:
        self._asked = asked
        self._root, self._best = _Node(), -inf
        for label in asked.labels:
            node = self._root
            for token_id in label:
                node = node.children.setdefault(token_id, _Node())
        # In this order, labels that start alike follow each other. The first keeps its turn, to set the mark.
        self._pending = deque([*asked.labels[:1], *sorted(asked.labels[1:])])
        self._node, self._depth, self._total = self._root, 0, 0.0
        """How far the first pending label has its scores, and their sum."""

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
            elif self._total >= self._best - self._asked.margin:
                return label, self._depth
            self._pending.popleft()
            self._node, self._depth, self._total = self._root, 0, 0.0
        return None

    def wanted(self, most_rows: int, most_tokens: int) -> list[list[int]]:
        """For each row along the rest of that label, the tokens that lack a score, its own first."""
        node, rows = self._node, []
        for own in self._pending[0][self._depth : self._depth + most_rows]:
            others = (each for each, child in node.children.items() if each != own and not child.scored)
            rows.append([own, *islice(others, most_tokens - 1)])
            node = node.children[own]
        return rows

    def read(self, rows: list[list[GivenLogprob]]) -> None:
        """The scores of what was `wanted`, or of its first rows."""
        node = self._node
        for scored in rows:
            for each in scored:
                node.children[each.token_id].scored = each
            node = node.children[scored[0].token_id]

    def scores(self) -> Scores:
        return tuple(map(self._scored, self._asked.labels))

    def _along(self, label: list[int]) -> Iterator[_Node]:
        node = self._root
        for token_id in label:
            yield (node := node.children[token_id])

    def _scored(self, label: list[int]) -> tuple[GivenLogprob, ...]:
        return tuple(node.scored for node in self._along(label) if node.scored)
