"""Checks the kernels that differ by processor, for the one that Numba was told of. Prints its lanes."""

import numpy as np
import torch

from replicas.model.backends.cpu.attention import CacheLayer, store
from replicas.model.backends.cpu.instructions import LANES
from replicas.model.backends.cpu.linear import float16_linear, quantised_linear
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from tests.replicas.model.matrices import MATRICES, error, random_weights


def check_products():
    weights, rows, codes = random_weights(70, 200), torch.randn(13, 200), MATRICES["fp4"](70, 200)
    assert error(float16_linear(weights, None)(rows), rows @ weights.T) < 0.001
    assert error(quantised_linear(weights, 8, None)(rows), rows @ weights.T) < 0.01
    assert error(quantised_linear(codes, 4, None)(rows), rows @ codes.float().T) < 0.01


def check_attention():
    memory, page_table = torch.empty(49, 4, 16, dtype=torch.float16), torch.tensor([2, 0, 1])
    cache = CacheLayer(AttentionSpec(2, 2, 16, 0.25, None), memory, page_table)
    batch = Batch.of([Span(Sequence([0] * 40, pages=[2, 0, 1]), 0, (0,) * 40, logits=1)])
    qkv = torch.randn(40, 6, 16)
    store(qkv.numpy(), 2, batch.slots, cache.pages)
    attended = cache.attend(np.ascontiguousarray(qkv[:, :2]), batch, batch.indices, None)
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv.transpose(0, 1).chunk(3), is_causal=True)
    assert error(torch.from_numpy(attended), expected.transpose(0, 1).flatten(1)) < 0.001


if __name__ == "__main__":
    check_products()
    check_attention()
    print(LANES)
