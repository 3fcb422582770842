from math import inf

import pytest
import torch

from replicas.sampling.top_k_top_p import floor_of_row, floors_of_rows

SIZE = 300


@pytest.mark.parametrize("top_k", [1, 7, 200, SIZE])
@pytest.mark.parametrize("top_p", [0, 0.31, 0.93, 1])
def test_a_gpus_way_keeps_the_same_tokens_as_a_cpus(top_k, top_p):
    torch.manual_seed(0)
    flat, peaked, tied, masked = scores = torch.randn(4, SIZE)
    flat.mul_(0.1), peaked.mul_(20), tied.round_(), masked[20:].fill_(-inf)
    scores -= scores.amax(dim=1, keepdim=True)
    floors = floors_of_rows(
        scores, torch.full((4, 1), top_k), torch.full((4, 1), top_p, dtype=torch.float64), top_k
    )
    for row, floor in zip(scores, floors, strict=True):
        allowed = row[row > -inf]
        assert (allowed >= floor).equal(allowed >= floor_of_row(row, top_k, top_p))


def test_a_row_of_nan_leaves_its_neighbour_alone():
    scores = torch.tensor([[torch.nan] * 3, [-1.0, 0.0, -2.0]])
    floors = floors_of_rows(scores, torch.full((2, 1), 2), torch.full((2, 1), 0.9, dtype=torch.float64), 2)
    assert floors[1] == -1
