"""`SamplingKernels` for a GPU."""

import numpy as np
import torch
import xgrammar

from replicas.model.backends.cuda.noise import keyed_uniform
from replicas.model.backends.cuda.top_k_top_p import top_k_top_p_threshold
from replicas.model.backends.cuda.top_scores import top_scores
from replicas.transfer import upload


class CudaSampling:
    rows_at_once = 128

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def top_logits(self, logits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return top_scores(logits, count)

    def best(self, scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        return top_scores(scores, count)[:2]

    def apply_masks(self, logits: torch.Tensor, bitmask: np.ndarray) -> None:
        xgrammar.apply_token_bitmask_inplace(logits, upload(bitmask, self._device))

    def gumbel_noise(self, keys: np.ndarray, size: int) -> torch.Tensor:
        uniform = keyed_uniform(upload(keys, self._device), size)
        return uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log_().neg_().log_().neg_()

    def top_k_top_p_threshold(
        self, scores: torch.Tensor, top_k: np.ndarray, top_p: np.ndarray
    ) -> torch.Tensor:
        limits = np.stack((top_k, top_p), axis=1).astype(np.float32)
        return top_k_top_p_threshold(scores, upload(limits, self._device))
