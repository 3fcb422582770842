"""Picks a token from one row of masked logits. A pure function: it keeps no state and changes no argument."""

import hashlib
from typing import NamedTuple

import numpy as np
import torch

from replicas.request import GenerationRequest, Sampling

# Below this, a temperature is greedy in all but name, and dividing by it can overflow.
_LEAST_TEMPERATURE = 1e-5
# More than noise can make up, so that what top-k, top-p or min-p cut is drawn only after all that they kept.
_BEHIND_THE_LIKELY = 50


class Draw(NamedTuple):
    """What one row of logits is sampled for: the token that follows `output` in one choice of a request."""

    request: GenerationRequest
    choice: int
    output: list[int]


def sample(logits: torch.Tensor, draws: list[Draw]) -> list[int | None]:
    """A token for each row, never one whose logit is minus infinity. None where no logit is finite."""
    return [_sample_row(row, *draw) for row, draw in zip(logits, draws, strict=True)]


def _sample_row(
    logits: torch.Tensor, request: GenerationRequest, choice: int, output: list[int]
) -> int | None:
    sampling = request.sampling
    scores = _adjust(logits, sampling, request.prompt_ids, output)
    best, best_id = scores.max(dim=0)
    if not best.isfinite():
        return None
    if sampling.temperature < _LEAST_TEMPERATURE:
        return int(best_id)
    scores = _keep_likeliest((scores - best) / sampling.temperature, sampling)
    return int((scores + _gumbel_noise(scores, request.seed, choice, len(output))).argmax())


def rank(logits: torch.Tensor, draw: Draw) -> np.ndarray:
    """Scores in the order in which `sample` would draw the tokens, were each one struck out in turn."""
    request, choice, output = draw
    sampling = request.sampling
    scores = _adjust(logits, sampling, request.prompt_ids, output)
    if sampling.temperature >= _LEAST_TEMPERATURE:
        scores = (scores - scores.max()) / sampling.temperature
        noisy = scores + _gumbel_noise(scores, request.seed, choice, len(output))
        scores = torch.where(_keep_likeliest(scores, sampling).isfinite(), noisy, noisy - _BEHIND_THE_LIKELY)
    return torch.where(logits.isfinite(), scores.nan_to_num(), logits).cpu().numpy()


def _adjust(logits: torch.Tensor, sampling: Sampling, prompt: list[int], output: list[int]) -> torch.Tensor:
    """Applies the penalties and the bias."""
    penalises_repeats = sampling.repetition_penalty != 1
    penalises_output = output and (sampling.frequency_penalty or sampling.presence_penalty)
    if not (penalises_repeats or penalises_output or sampling.logit_bias):
        return logits
    scores = logits.clone()
    if penalises_repeats:
        ids = torch.tensor(list({*prompt, *output}), device=logits.device)
        seen = scores[ids]
        scores[ids] = torch.where(
            seen > 0, seen / sampling.repetition_penalty, seen * sampling.repetition_penalty
        )
    if penalises_output:
        ids, counts = torch.tensor(output, device=logits.device).unique(return_counts=True)
        scores[ids] -= counts * sampling.frequency_penalty + sampling.presence_penalty
    if sampling.logit_bias:
        scores[list(sampling.logit_bias)] += scores.new_tensor(list(sampling.logit_bias.values()))
    # Extreme settings overflow. Whatever they did, allowed tokens stay finite and masked ones stay masked.
    return torch.where(logits.isfinite(), scores.nan_to_num(), logits)


def _keep_likeliest(scores: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Applies top-k, top-p and min-p, in that order, to scores whose best is 0. The best always stays."""
    if sampling.top_k and sampling.top_k < len(scores):
        scores = _drop(scores, scores < scores.topk(sampling.top_k).values[-1])
    if sampling.top_p < 1:
        probabilities = scores.softmax(dim=0)
        scores = _drop(scores, probabilities < _nucleus_floor(probabilities, sampling.top_p))
    if sampling.min_p > 0:
        scores = _drop(scores, scores.exp() < sampling.min_p)
    return scores


def _drop(scores: torch.Tensor, unlikely: torch.Tensor) -> torch.Tensor:
    return scores.masked_fill(unlikely, -torch.inf)


def _nucleus_floor(probabilities: torch.Tensor, top_p: float) -> torch.Tensor:
    """The least probability in the smallest set of tokens that holds `top_p` of the mass."""
    # Tokens under this bound hold less than 1 - top_p between them, which spares sorting nearly all of them.
    bound = (1 - top_p) / (2 * len(probabilities))
    ranked = probabilities[probabilities >= bound].sort(descending=True).values
    return ranked[(ranked.cumsum(dim=0)[:-1] < top_p).sum()]


def _gumbel_noise(scores: torch.Tensor, seed: int, choice: int, position: int) -> torch.Tensor:
    """Noise that turns an argmax into a fair draw, and that depends on nothing but its place in the answer.

    It stays fair when the winner is struck out and the same row is drawn from again.
    """
    digest = hashlib.blake2b(f"{seed}/{choice}/{position}".encode(), digest_size=8).digest()
    generator = torch.Generator(scores.device).manual_seed(int.from_bytes(digest))
    uniform = torch.rand(scores.shape, generator=generator, device=scores.device)
    return -(-uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log()).log()
