"""What the guide asks about the model's prediction at one position.

The engine sends only a few tokens of each prediction. A question about the others raises, and the guide can
be given the same position again once more is known.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

TokenFilter = Callable[[np.ndarray], np.ndarray]
"""Says of each of the given token ids whether it is wanted."""

Ranking = Callable[[TokenFilter, int], Iterable[int]]
"""Up to that many wanted tokens that the mask allows, in the order in which the sampler would draw them."""


class Likelihood(Protocol):
    @property
    def top_token(self) -> int:
        """The first of `top_logits`, which is quicker to get."""

    @property
    def top_logits(self) -> Mapping[int, float]:
        """The logits of the model's few likeliest tokens, allowed or not, the likeliest first."""

    def logprob(self, token_id: int) -> float:
        """Before the mask, and with the caller's `logit_bias`, which counts as the model's own wish."""

    def likeliest_allowed(self, count: int) -> list[int]: ...


def ranking_by(scores: np.ndarray) -> Ranking:
    """From a score for every token. Masked tokens score minus infinity."""

    def best(among: TokenFilter, count: int) -> list[int]:
        token_ids = np.flatnonzero(scores > -np.inf)
        token_ids = token_ids[among(token_ids)]
        if len(token_ids) > count:
            token_ids = token_ids[np.argpartition(-scores[token_ids], count)[:count]]
        return list(map(int, token_ids[np.argsort(-scores[token_ids], kind="stable")]))

    return best
