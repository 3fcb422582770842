"""What a model wanted before the masks: each row's likeliest tokens, and its total."""

from typing import NamedTuple

import torch

COUNT = 8


class Favourites(NamedTuple):
    """By row. On a GPU, these may still be being computed."""

    token_ids: torch.Tensor
    logits: torch.Tensor
    log_totals: torch.Tensor


def favourites_of(logits: torch.Tensor) -> Favourites:
    if not logits.is_cpu:
        top = logits.topk(COUNT)
        return Favourites(top.indices, top.values, logits.logsumexp(dim=1))
    from replicas.model.backends.cpu.logits import favourites  # a GPU needs no Numba

    return Favourites(*map(torch.from_numpy, favourites(logits.numpy(), COUNT)))
