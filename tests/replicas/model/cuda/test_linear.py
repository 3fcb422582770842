import pytest
import torch

from tests.replicas.model.matrices import MATRICES, error, inputs_for

cuda = pytest.importorskip("replicas.model.backends.cuda.linear", reason="needs Triton")


@pytest.mark.parametrize("kind", MATRICES)
def test_our_kernel_multiplies_any_matrix(kernel_device, kind):
    matrix, bias = MATRICES[kind](70, 135), torch.randn(70)
    layer = cuda.quantised_linear((7, 5), torch.float32, matrix.to(kernel_device), 8, bias.to(kernel_device))
    for rows in map(inputs_for(matrix), (0, 1, 35)):
        assert error(layer(rows.to(kernel_device)), rows @ matrix.float().T + bias) < 1e-5


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kind", "layer_class", "most"),
    [
        ("int4 in groups of 128", "Int4Linear", 0.02),
        ("fp8 by row", "Fp8Linear", 0.05),
        ("fp4", "CodesLinear", 0.02),
    ],
)
def test_torchs_own_products_serve_where_they_can(kind, layer_class, most):
    if (capability := torch.cuda.get_device_capability()) < (9, 0):
        pytest.skip("needs compute capability 9.0")
    matrix = MATRICES[kind](96, 384)
    layer = cuda.quantised_linear(capability, torch.bfloat16, matrix.to(torch.device("cuda")), 8, None)
    assert type(layer).__name__ == layer_class
    for rows in map(inputs_for(matrix), (0, 1, 35)):
        assert error(layer(rows.cuda().bfloat16()), rows @ matrix.float().T) < most
