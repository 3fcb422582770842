"""Top-k, top-p and min-p, applied in that order. Together they come to one least score for each row.

Scores here have a best of 0, which always stays. A row of NaN gets some floor or other, and raises nothing.
"""

from math import inf, log

import numpy as np
import torch

from replicas.model.backends.transfer import upload
from replicas.request import Sampling

_COLUMNS = 1024
_TIES = 256
"""On a GPU, so many tokens that tie with the last of the top k count towards top-p."""


def least_kept(scores: torch.Tensor, samplings: list[Sampling]) -> torch.Tensor | None:
    """[row, 1], or None if no row cuts anything."""
    size, device = scores.shape[1], scores.device
    top_ks = [min(each.top_k or size, size) for each in samplings]
    ranked_rows = [row for row, each in enumerate(samplings) if top_ks[row] < size or each.top_p < 1]
    if not (ranked_rows or any(each.min_p for each in samplings)):
        return None
    floors = upload(
        np.array([log(each.min_p) if each.min_p else -inf for each in samplings], np.float32), device
    )
    if scores.is_cpu:
        for row in ranked_rows:
            floors[row].clamp_(min=floor_of_row(scores[row], top_ks[row], samplings[row].top_p))
    elif ranked_rows:
        index = upload(np.array(ranked_rows), device)
        top_k = upload(np.array([[top_ks[row]] for row in ranked_rows]), device)
        top_p = upload(np.array([[samplings[row].top_p] for row in ranked_rows], np.float64), device)
        most = max(top_ks[row] for row in ranked_rows)
        ranked_floors = floors_of_rows(scores.index_select(0, index), top_k, top_p, most)[:, 0]
        floors.index_copy_(0, index, floors.index_select(0, index).maximum(ranked_floors))
    return floors[:, None]


def floor_of_row(row: torch.Tensor, top_k: int, top_p: float) -> float:
    """The least score in the smallest set of tokens that holds `top_p` of the mass of the `top_k` best."""
    scores, floor = row.numpy(), -inf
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
    """The best `count` that are not masked, and any that tie with the last."""
    columns = min(max(count, _COLUMNS), len(scores))
    # Laid out in columns, at least `count` scores are as good as the best of the `count`th best column.
    peaks = scores[: len(scores) // columns * columns].reshape(-1, columns).max(axis=0)
    few: np.ndarray = scores[scores >= max(np.partition(peaks, -count)[-count], np.finfo(scores.dtype).min)]
    return few[few >= np.partition(few, -count)[-count]] if len(few) > count else few


def floors_of_rows(scores: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor, most: int) -> torch.Tensor:
    """`floor_of_row` for a GPU, with `most` the greatest `top_k`.

    With no top-k it sorts whole rows: a shape that depends on the scores would cost a wait.
    """
    gaps = scores.topk(min(most + _TIES, scores.shape[1])).values.neg_()
    mass = gaps.neg().exp_().cumsum(dim=1, dtype=torch.float64)
    last_gap = gaps.gather(1, top_k - 1)
    # The clamps are for a row of NaN, in which a search may end anywhere.
    with_ties = torch.searchsorted(gaps, last_gap, right=True).clamp_(min=1)
    last = torch.searchsorted(mass, top_p * mass.gather(1, with_ties - 1)).clamp_(max=gaps.shape[1] - 1)
    return -torch.where(top_p < 1, gaps.gather(1, last), last_gap)
