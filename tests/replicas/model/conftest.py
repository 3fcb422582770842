import pytest
import torch

from replicas.model import runner
from replicas.model.backends.cuda.memory import Memory


class InterpretedGpu:
    """Stands in for `Gpu`. Like a graph, a replay takes no arguments and returns nothing."""

    device = torch.device("cpu")
    processors = 4
    capability = (7, 5)
    default_dtype = "float16"

    def memory(self):
        return Memory(total=4 << 30, free=(1 << 30) + (1 << 25), held=0)

    def begin_step(self):
        return None

    def record(self, work):
        return work


@pytest.fixture
def gpu_path(kernel_device, monkeypatch):
    """Models load as they do on a GPU, whether or not there is one."""
    if kernel_device.type == "cpu":
        monkeypatch.setattr(runner, "find_gpu", InterpretedGpu)
