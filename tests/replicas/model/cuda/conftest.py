import pytest
import torch

from replicas.model import runner


class InterpretedGpu:
    """Stands in for `Gpu`. Like a graph, a replay takes no arguments and returns nothing."""

    device = torch.device("cpu")
    processors = 4
    default_dtype = "float16"

    def free_bytes(self):
        return (1 << 30) + (1 << 25)

    def record(self, work):
        return work


@pytest.fixture
def gpu_path(kernel_device, monkeypatch):
    """Models load as they do on a GPU, whether or not there is one."""
    if kernel_device.type == "cpu":
        monkeypatch.setattr(runner, "find_gpu", InterpretedGpu)
