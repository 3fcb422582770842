"""Gumbel noise, which turns an argmax into a fair draw. It depends only on seed, choice and position.

If the guide refuses the winner, the next best score is a fair draw from the other tokens.
"""

import hashlib

import numpy as np
import torch

from replicas.model.backends.transfer import upload


def noise_key(seed: int, choice: int, position: int) -> int:
    digest = hashlib.blake2b(f"{seed}/{choice}/{position}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1  # fits a signed 64-bit tensor


def gumbel_noise(keys: list[int], size: int, device: torch.device) -> torch.Tensor:
    """[key, token id]"""
    if device.type == "cpu":
        from replicas.model.backends.cpu import logits  # a GPU needs no Numba, and a CPU no Triton

        return torch.from_numpy(logits.gumbel_noise(np.array(keys, np.int64), size))
    from replicas.sampling.cuda_noise import keyed_uniform

    uniform = keyed_uniform(upload(np.array(keys, np.int64), device), size)
    return uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log_().neg_().log_().neg_()
