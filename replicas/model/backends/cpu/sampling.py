"""`SamplingKernels` for a CPU."""

from math import inf, log

import numpy as np
import torch

from replicas.model.backends.cpu import logits as kernels

_COLUMNS = 1024


class CpuSampling:
    rows_at_once = 4  # so that the rows stay in the CPU's cache

    def top_logits(self, logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        token_ids, values, log_totals = map(torch.from_numpy, kernels.top_logits(logits.numpy(), count))
        return token_ids, values, log_totals

    def best(self, scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        token_ids, values = map(torch.from_numpy, kernels.best(scores.numpy(), count))
        return token_ids, values

    def apply_masks(self, logits: torch.Tensor, bitmask: np.ndarray) -> None:
        # xgrammar's loop visits each forbidden token, and takes twenty times as long.
        kernels.apply_masks(logits.numpy(), bitmask)

    def gumbel_noise(self, keys: np.ndarray, size: int) -> torch.Tensor:
        return torch.from_numpy(kernels.gumbel_noise(keys, size))

    def top_k_top_p_threshold(
        self, scores: torch.Tensor, top_k: np.ndarray, top_p: np.ndarray
    ) -> torch.Tensor:
        return torch.tensor(list(map(_threshold, scores.numpy(), top_k.tolist(), top_p.tolist())))


def _threshold(scores: np.ndarray, top_k: int, top_p: float) -> float:
    floor = -inf
    if top_k < len(scores):
        scores = _best(scores, top_k)
        floor = float(scores.min(initial=0))
    if top_p >= 1 or not (total := np.exp(scores).sum(dtype=np.float64)) > 0:
        return floor
    # Tokens under this bound hold less than 1 - top_p between them, which spares sorting nearly all of them.
    bound = log(total * (1 - top_p) / (2 * len(scores)))
    ranked = np.sort(scores[scores >= bound])[::-1]
    return float(ranked[np.searchsorted(np.exp(ranked).cumsum(dtype=np.float64)[:-1], top_p * total)])


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The top `count` unmasked scores, and any that tie with the last."""
    columns = min(max(count, _COLUMNS), len(scores))
    # View the scores as a matrix. The `count`th largest column maximum is a lower bound on the top `count`.
    peaks = scores[: len(scores) // columns * columns].reshape(-1, columns).max(axis=0)
    few: np.ndarray = scores[scores >= max(np.partition(peaks, -count)[-count], np.finfo(scores.dtype).min)]
    return few[few >= np.partition(few, -count)[-count]] if len(few) > count else few
