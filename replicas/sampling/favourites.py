"""What a model wanted before the masks: each row's likeliest tokens, and its total."""

from typing import NamedTuple

import numpy as np
import torch

COUNT = 8
# Tokens that are further than this below the likeliest add next to nothing to a row's total.
_NEGLIGIBLE = 12.0


class Favourites(NamedTuple):
    """By row. On a GPU, these may still be being computed."""

    token_ids: torch.Tensor
    logits: torch.Tensor
    log_totals: torch.Tensor


def favourites_of(logits: torch.Tensor) -> Favourites:
    if not logits.is_cpu:
        top = logits.topk(COUNT)
        return Favourites(top.indices, top.values, logits.logsumexp(dim=1))
    # Sorting and summing only the few tokens that count is far quicker on a CPU.
    token_ids, totals = np.zeros((len(logits), COUNT), np.int64), np.zeros(len(logits))
    for index, row in enumerate(logits.numpy()):
        peak = row.max()
        if len(likely := np.flatnonzero(row > peak - _NEGLIGIBLE)):
            best = likely[np.argpartition(-row[likely], COUNT)[:COUNT]] if len(likely) > COUNT else likely
            token_ids[index] = np.resize(best[np.argsort(-row[best])], COUNT)
            totals[index] = peak + np.log(np.exp(row[likely] - peak).sum())
    chosen = torch.from_numpy(token_ids)
    return Favourites(chosen, logits.gather(1, chosen), torch.from_numpy(totals))
