import os

import pytest
import torch

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported, which transformers may do


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["interpreter", pytest.param("gpu", marks=pytest.mark.cuda)])
def kernel_device(request):
    """Where Triton's kernels run. One process cannot both interpret and compile them."""
    pytest.importorskip("triton")
    if request.param == "gpu":
        return torch.device("cuda")
    if torch.cuda.is_available():
        pytest.skip("kernels run on the GPU")
    return torch.device("cpu")


@pytest.fixture(scope="session")
def vocabulary():
    from grammar_cache.tokens.vocabulary import load_vocabulary
    from replicas.dialect.families import CALL_MARKERS

    return load_vocabulary(DEFAULT_MODEL, CALL_MARKERS)
