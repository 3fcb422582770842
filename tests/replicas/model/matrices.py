"""Random matrices of each kind that a checkpoint may hold."""

from functools import partial

import torch

from replicas.model.quantised import FP4_LEVELS, FP8_LEVELS, INT4_LEVELS, INT8_LEVELS, Quantised


def random_weights(outputs, inputs):
    torch.manual_seed(0)
    return torch.randn(outputs, inputs) / inputs**0.5


def inputs_for(matrix):
    return lambda rows: torch.randn(rows, matrix.shape[1])


def error(actual, expected):
    assert actual.shape == expected.shape
    return (actual.float().cpu() - expected).norm() / expected.norm().clamp(min=1e-9)


def _matrix(levels, group, outputs, inputs, has_offsets=False):
    torch.manual_seed(0)
    group = group or inputs
    usable = (levels.abs() < 200).nonzero()[:, 0]
    codes = usable[torch.randint(len(usable), (outputs, inputs))].to(torch.uint8)
    scales = (torch.rand(outputs, -(-inputs // group)) + 0.5) / levels[usable].max()
    return Quantised(codes, levels, group, scales, -7 * scales if has_offsets else None)


MATRICES = {
    "int4 in groups of 16": partial(_matrix, INT4_LEVELS, 16, has_offsets=True),
    "int4 in groups of 128": partial(_matrix, INT4_LEVELS, 128, has_offsets=True),
    "int4 in groups of 24": partial(_matrix, INT4_LEVELS, 24, has_offsets=True),
    "fp4": partial(_matrix, FP4_LEVELS, 32),
    "int8 by row": partial(_matrix, INT8_LEVELS, None),
    "int8 with offsets": partial(_matrix, INT8_LEVELS, 32, has_offsets=True),
    "fp8 by row": partial(_matrix, FP8_LEVELS, None),
    "fp8 in blocks": partial(_matrix, FP8_LEVELS, 128),
}
