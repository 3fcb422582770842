import gc
import os
import shutil
import signal
from dataclasses import replace
from functools import cache

import pytest

# Test workers and servers share the cores, and OpenMP's threads would spin on them. It is read on import.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# For the same reason an engine takes one thread, unless a test asks for more. joblib counts the cores.
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
# A shell's background job ignores Ctrl-C, and so would the commands that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.disable()  # until the imports are done: it would walk them again and again

import torch  # noqa: E402

torch.set_num_threads(1)

TEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported, which transformers may do


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs each group, in order, so that what its tests share is set up once."""
    for item in items:
        group = item.path.name
        if item.path.parent.name == "e2e":
            item.add_marker(group := "ray")
        if "cluster" in item.fixturenames:
            item.add_marker("ray")
        item.add_marker(pytest.mark.xdist_group(group))
    # That group takes longest by far, so it starts first.
    items.sort(key=lambda item: item.path.parent.name != "e2e")


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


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
    from triton.runtime.interpreter import interpreter_builder

    # It would work out every overflow, which takes a quarter of its time, and report none.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)
    return torch.device("cpu")


@pytest.fixture(scope="session")
def vocabulary():
    from grammar_cache.model_families import CALL_MARKERS
    from grammar_cache.tokens.loading import load_vocabulary

    return load_vocabulary(TEST_MODEL, CALL_MARKERS)


@pytest.fixture(scope="session")
def byte_vocabulary():
    """Ids 0 to 255 are the bytes, 256 ends an answer, 257 is another control token, the rest is padding."""
    from grammar_cache.tokens.vocabulary import Vocabulary

    tokens = (*(bytes([byte]) for byte in range(256)), *[b""] * 14)
    return Vocabulary(tokens, {256: "<end>", 257: "<mark>"}, eos_ids=(256,), adds_prefix_space=False)


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """Saves a family's small vision model with random weights, and returns its folder."""
    from tests.replicas.conftest import TINY_SHAPE, byte_tokenizer
    from tests.replicas.images.models import save_vision_model

    return cache(
        lambda name: save_vision_model(name, tmp_path_factory.mktemp(name), TINY_SHAPE, byte_tokenizer())
    )


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright  # a GPU's tests run without it

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
