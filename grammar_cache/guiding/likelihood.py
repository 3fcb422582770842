"""What the model made of one position before any mask."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Likelihood:
    favourites: Mapping[int, float]
    """The logits of the model's few likeliest tokens, allowed or not, the likeliest first."""
    log_total: float
    """What to take off a logit to make it a log-probability."""
    masked: torch.Tensor
    """All logits, with those that the mask bars at minus infinity."""
    bias: Mapping[int, float]
    """The caller's `logit_bias`, which counts as the model's own wish."""

    def logprob(self, token_id: int) -> float:
        logit = self.favourites[token_id] if token_id in self.favourites else float(self.masked[token_id])
        return logit + self.bias.get(token_id, 0) - self.log_total

    def best_unmasked(self, count: int) -> list[int]:
        """The likeliest tokens that the mask leaves."""
        top = self.masked.topk(min(count, len(self.masked)))
        token_ids: list[int] = top.indices[top.values.isfinite()].tolist()
        return token_ids
