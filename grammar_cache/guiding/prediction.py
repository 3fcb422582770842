"""What the guide asks about the model's prediction at one position.

The engine sends only a few tokens' logits for each position. Asking about other tokens raises, and the caller
repeats the position once it has more.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

TokenFilter = Callable[[np.ndarray], np.ndarray]
"""Maps token ids to a boolean array that says which are wanted."""

Ranking = Callable[[TokenFilter, int], Iterable[int]]
"""Given a filter and a count, the best wanted tokens that the mask allows, in the sampler's order."""


class Likelihood(Protocol):
    @property
    def top_token(self) -> int:
        """The first key of `top_logits`, but cheaper to get."""

    @property
    def top_logits(self) -> Mapping[int, float]:
        """The logits of the model's few likeliest tokens, allowed or not, the likeliest first."""

    def logprob(self, token_id: int) -> float:
        """Taken before the mask but after `logit_bias`, which counts as the model's own preference."""

    def likeliest_allowed(self, count: int) -> list[int]: ...


def ranking_by(scores: np.ndarray) -> Ranking:
    """A ranking from a score for every token. Masked tokens score minus infinity."""

    def best(among: TokenFilter, count: int) -> list[int]:
        token_ids = np.flatnonzero(scores > -np.inf)
        token_ids = token_ids[among(token_ids)]
        if len(token_ids) > count:
            token_ids = token_ids[np.argpartition(-scores[token_ids], count)[:count]]
        return list(map(int, token_ids[np.argsort(-scores[token_ids], kind="stable")]))

    return best
