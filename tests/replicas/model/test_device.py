import pytest
import torch

from replicas.errors import EngineStartError
from replicas.model.backends.selection import describe_device
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings
from tests.replicas.conftest import InterpretedGpu
from tests.replicas.model.architectures import ARCHITECTURES

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def test_a_model_that_was_given_a_gpu_does_not_run_on_the_cpu(tiny_model):
    cause = "CUDA_VISIBLE_DEVICES" if torch.backends.cuda.is_built() else "built without CUDA"
    with pytest.raises(EngineStartError, match=f"given a GPU.*{cause}.*num_gpus: 0"):
        ModelRunner(EngineSettings(tiny_model(), 32, gpu_share=0.5))


def test_the_refusal_quotes_what_cuda_says(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old.")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(EngineStartError, match=r"too old \(CUDA_VISIBLE_DEVICES is '3'\)"):
        ModelRunner(EngineSettings("never read", 32, gpu_share=1))


def test_without_a_gpu_the_device_is_the_cpu():
    assert describe_device(0) == "the CPU"


@pytest.mark.parametrize(
    ("name", "preferred", "chosen"),
    [
        ("gemma2", "float16", torch.float32),
        ("gemma3", "float16", torch.float32),
        ("gemma3", "bfloat16", torch.bfloat16),
        ("llama", "float16", torch.float16),
    ],
)
def test_gemma_never_gets_float16_on_a_gpu_unasked(tiny_model, name, preferred, chosen):
    cuda = pytest.importorskip("replicas.model.backends.cuda.backend")
    (gpu := InterpretedGpu()).default_dtype = preferred
    precision = cuda.CudaBackend(gpu, EngineSettings(tiny_model(name, **ARCHITECTURES[name]), 32)).precision
    assert (precision.activations, precision.cache) == (chosen, chosen)
