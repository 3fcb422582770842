"""Picks a token from each row of masked logits. Pure functions: they keep no state and change no argument.

A batch is sampled where its logits are, many rows to an operation. Nothing here waits for a GPU
but `rank`.
"""

from typing import NamedTuple

import numpy as np
import torch

from replicas.model.backends.transfer import upload
from replicas.request import GenerationRequest
from replicas.sampling.noise import gumbel_noise, noise_key
from replicas.sampling.penalties import penalise
from replicas.sampling.top_k_top_p import least_kept

# Taken off the score of a token that top-k, top-p or min-p cut. Noise cannot make it up, so such a token
# wins only if the guide refuses every token that was kept.
_CUT_PENALTY = 50
NO_TOKEN = -1
# Rows in one chunk of Gumbel noise, top-k and top-p. A CPU is fastest while they stay in its cache.
_ROWS_AT_ONCE = {"cpu": 4, "cuda": 64}
# The most memory that those take for each logit, chiefly to sort it.
_BYTES_PER_NOISY_LOGIT = 64


class Draw(NamedTuple):
    """What one row of logits is sampled for: the token that follows `output` in one choice of a request."""

    request: GenerationRequest
    choice: int
    output: list[int]


def sample(logits: torch.Tensor, draws: list[Draw]) -> torch.Tensor:
    """A token for each row, never one whose logit is minus infinity. `NO_TOKEN` where none is finite."""
    scores = penalise(logits, [draw.request for draw in draws], [draw.output for draw in draws])
    winners = _best(scores)
    random_rows = [row for row, draw in enumerate(draws) if not draw.request.sampling.is_greedy]
    at_once = _ROWS_AT_ONCE[logits.device.type]
    for start in range(0, len(random_rows), at_once):
        rows = random_rows[start : start + at_once]
        index = upload(np.array(rows), logits.device)
        noisy = _with_noise(scores.index_select(0, index), [draws[row] for row in rows])
        winners.index_copy_(0, index, _best(noisy))
    return winners


def rank(logits: torch.Tensor, draw: Draw) -> np.ndarray:
    """Scores in the order in which `sample` would draw the tokens, were each one struck out in turn."""
    scores = penalise(logits[None], [draw.request], [draw.output])
    if not draw.request.sampling.is_greedy:
        scores = _with_noise(scores, [draw])
    return torch.where(logits.isfinite(), scores[0].nan_to_num(), logits).cpu().numpy()


def sampling_bytes(rows: int, size: int) -> int:
    """The most memory that `sample` takes on a GPU: a penalised copy of the logits, and some noisy rows."""
    return size * (rows * torch.float32.itemsize + min(rows, _ROWS_AT_ONCE["cuda"]) * _BYTES_PER_NOISY_LOGIT)


def _with_noise(scores: torch.Tensor, draws: list[Draw]) -> torch.Tensor:
    samplings = [draw.request.sampling for draw in draws]
    temperatures = upload(np.array([[each.temperature] for each in samplings], np.float32), scores.device)
    scores = (scores - scores.amax(dim=1, keepdim=True)).div_(temperatures)
    keys = [noise_key(request.seed, choice, len(output)) for request, choice, output in draws]
    noisy = gumbel_noise(keys, scores.shape[1], scores.device).add_(scores)
    if (floors := least_kept(scores, samplings)) is not None:
        noisy.add_(scores.lt_(floors), alpha=-_CUT_PENALTY)
    return noisy


def _best(scores: torch.Tensor) -> torch.Tensor:
    """Each row's argmax, or `NO_TOKEN` if that is not finite. Both libraries take NaN for the greatest."""
    if scores.is_cpu:  # numpy's argmax is vectorised, and torch's is not
        rows = scores.numpy()
        ids = rows.argmax(axis=1)
        return torch.from_numpy(np.where(np.isfinite(rows[np.arange(len(rows)), ids]), ids, NO_TOKEN))
    best = scores.max(dim=1)
    return best.indices.masked_fill_(~best.values.isfinite(), NO_TOKEN)
