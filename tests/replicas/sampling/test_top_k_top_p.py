"""Each device's cut against a full sort."""

from math import inf

import numpy as np
import pytest
import torch

from replicas.model.backends.cpu.sampling import CpuSampling

SIZE = 300
LIMITS = [(top_k, top_p) for top_k in (1, 7, 200, SIZE) for top_p in (0, 0.31, 0.93, 1)]


def kept_by_sorting(row, top_k, top_p):
    ranked = row[row >= row.topk(top_k).values[-1]].sort(descending=True).values.double()
    mass = ranked.exp().cumsum(0)
    return (row >= ranked[-1 if top_p == 1 else int((mass < top_p * mass[-1]).sum())]) & (row > -inf)


@pytest.fixture(params=["cpu", "triton"])
def top_k_top_p_threshold(request, kernel_device):
    if request.param == "cpu":
        return CpuSampling().top_k_top_p_threshold
    from replicas.model.backends.cuda.sampling import CudaSampling

    return lambda scores, *limits: (
        CudaSampling(kernel_device).top_k_top_p_threshold(scores.to(kernel_device), *limits).cpu()
    )


@pytest.mark.parametrize("kind", ["flat", "peaked", "tied", "masked"])
def test_the_same_tokens_are_kept_as_by_a_sort(top_k_top_p_threshold, kind):
    torch.manual_seed(0)
    row = torch.randn(SIZE)
    row = {
        "flat": row * 0.1,
        "peaked": row * 20,
        "tied": row.round(),
        "masked": row.index_fill(0, torch.arange(20, SIZE), -inf),
    }[kind]
    row -= row.max()
    floors = top_k_top_p_threshold(row.repeat(len(LIMITS), 1), *map(np.array, zip(*LIMITS, strict=True)))
    for limits, floor in zip(LIMITS, floors, strict=True):
        assert ((row >= floor) & (row > -inf)).equal(kept_by_sorting(row, *limits)), limits


def test_a_row_of_nan_leaves_its_neighbour_alone(top_k_top_p_threshold):
    scores = torch.tensor([[torch.nan] * 3, [-1.0, 0.0, -2.0]])
    assert top_k_top_p_threshold(scores, np.array([2, 2]), np.array([0.9, 0.9]))[1] == -1
