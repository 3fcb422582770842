"""Each kind of linear layer, against a float product with the weights that it was given."""

import os
import platform
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from replicas.model.backends.cpu.linear import float16_linear, quantised_linear
from replicas.model.quantised import quantise
from tests.replicas.model.matrices import MATRICES, error, inputs_for, random_weights

ROWS = (0, 1, 5, 13, 70)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_are_multiplied_in_float32(dtype):
    weights, bias = random_weights(70, 99).to(dtype), torch.randn(70)
    layer = float16_linear(weights, bias)
    for rows in map(inputs_for(weights), ROWS):
        torch.testing.assert_close(layer(rows), rows @ weights.float().T + bias, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", MATRICES)
def test_a_quantised_matrix_loses_only_what_rounding_its_inputs_does(kind):
    matrix, bias = MATRICES[kind](70, 200), torch.randn(70)
    layer = quantised_linear(matrix, matrix.bits, bias)
    for rows in map(inputs_for(matrix), ROWS):
        assert error(layer(rows) - bias, rows @ matrix.float().T) < 0.012


@pytest.mark.parametrize(("bits", "most"), [(8, 0.01), (4, 0.1)])
def test_one_large_input_does_not_drown_the_rest(bits, most):
    weights = random_weights(64, 256)
    rows = inputs_for(weights)(9)
    weights[:, ::32], rows[:, ::32] = weights[:, ::32] / 30, rows[:, ::32] * 30
    assert most / 4 < error(quantised_linear(weights, bits, None)(rows), rows @ weights.T) < most * 6


def test_a_row_of_nan_spoils_no_other():
    weights = random_weights(40, 64)
    layer, rows = quantised_linear(weights, 8, None), inputs_for(weights)(3)
    clean = layer(rows)
    rows[1, 7] = torch.nan
    assert layer(rows)[::2].equal(clean[::2])
    assert layer(rows)[1].isnan().all()


@pytest.mark.parametrize(("bits", "most"), [(8, 0.006), (4, 0.09)])
def test_rounding_is_close_and_keeps_zeros(bits, most):
    weights = random_weights(20, 150)
    weights[3] = 0
    rounded = quantise(weights, bits)
    assert error(rounded.float(), weights) < most
    assert rounded.float()[3].abs().max() < 1e-6
    assert replace(rounded, input_order=torch.arange(150).flip(0)).float().equal(rounded.float().flip(1))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("processor", "features", "lanes"), [("haswell", "+avx2,+fma,+f16c", 8), ("x86-64", "+sse2", 4)]
)
def test_the_kernels_of_other_processors(processor, features, lanes, pytestconfig):
    """The second has no tuned path, and takes the portable one, as Arm does."""
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "tests.replicas.model.check_kernels"]
    assert int(subprocess.check_output(command, cwd=pytestconfig.rootpath, env=os.environ | target)) == lanes
