"""The interface that a back end implements for sampling."""

from math import ceil
from typing import Protocol

import numpy as np
import torch


def bitmask_width(vocabulary_size: int) -> int:
    """The int32 words in one row of a token bitmask."""
    return ceil(vocabulary_size / 32)


class SamplingKernels(Protocol):
    """The operations on whole rows of logits. No call waits for a GPU."""

    rows_at_once: int
    """How many rows get their penalties and noise together."""

    def top_logits(self, logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each row: the top token ids and logits, less any negligible ones, and the logsumexp."""

    def best(self, scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The top token ids and scores of each row, in descending order. NaN sorts first."""

    def apply_masks(self, logits: torch.Tensor, bitmask: np.ndarray) -> None:
        """Sets the logits of forbidden tokens to minus infinity, in place."""

    def gumbel_noise(self, keys: np.ndarray, size: int) -> torch.Tensor:
        """Gumbel noise as [key, token id]."""

    def top_k_top_p_threshold(
        self, scores: torch.Tensor, top_k: np.ndarray, top_p: np.ndarray
    ) -> torch.Tensor:
        """For each row, the lowest score that survives top-k and then top-p.

        Each row's best score must be 0. A row of NaN gets an arbitrary threshold.
        """
