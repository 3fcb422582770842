"""Applies a batch's penalties and biases, touching only the logits that they name."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch

from replicas.model.backends.transfer import upload
from replicas.request import GenerationRequest, Sampling


def penalise(
    logits: torch.Tensor, requests: list[GenerationRequest], outputs: list[list[int]]
) -> torch.Tensor:
    """Returns `logits` itself if no row has anything to apply, and else a copy."""
    size = logits.shape[1]
    repeats: list[np.ndarray] = []
    repeat_penalties: list[np.ndarray] = []
    shifts: dict[int, float] = {}
    for row, (request, output) in enumerate(zip(requests, outputs, strict=True)):
        if (penalty := request.sampling.repetition_penalty) != 1:
            repeats.append(row * size + np.fromiter({*request.prompt_ids, *output}, np.int64))
            repeat_penalties.append(np.full(len(repeats[-1]), penalty, np.float64))
        shifts |= {
            row * size + token_id: shift for token_id, shift in _shifts(request.sampling, output).items()
        }
    if not (repeats or shifts):
        return logits
    scores = logits.clone()
    if repeats:
        _change(scores, np.concatenate(repeats), np.concatenate(repeat_penalties), _lower_by_factor)
    if shifts:
        _change(scores, np.fromiter(shifts, np.int64), np.fromiter(shifts.values(), np.float64), torch.add)
    return scores


def _shifts(sampling: Sampling, output: list[int]) -> dict[int, float]:
    shifts = dict(sampling.logit_bias)
    if sampling.frequency_penalty or sampling.presence_penalty:
        for token_id, count in Counter(output).items():
            penalty = count * sampling.frequency_penalty + sampling.presence_penalty
            shifts[token_id] = shifts.get(token_id, 0) - penalty
    return shifts


def _lower_by_factor(scores: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    return torch.where(scores > 0, scores / factors, scores * factors)


def _change(
    scores: torch.Tensor,
    places: np.ndarray,
    amounts: np.ndarray,
    operation: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
) -> None:
    """`places` count through all rows, and none comes twice."""
    index = upload(places, scores.device)
    before = scores.take(index)
    after = operation(before, upload(amounts, scores.device)).to(scores.dtype)
    # Extreme settings overflow. Whatever they did, allowed tokens stay finite and masked ones stay masked.
    scores.put_(index, torch.where(before.isfinite(), after.nan_to_num(), before))
