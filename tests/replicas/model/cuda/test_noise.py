import pytest
import torch

pytest.importorskip("triton")

from replicas.model.backends.cuda.noise import keyed_uniform

KEYS = [1, 2, 1 + (1 << 32), (1 << 63) - 1]


def test_noise_is_uniform_and_independent(kernel_device):
    noise = keyed_uniform(torch.tensor(KEYS, device=kernel_device), 5000).cpu()
    assert 0 <= noise.min() <= noise.max() < 1
    assert (noise.sort().values - torch.linspace(0, 1, 5000)).abs().max() < 0.03
    assert (noise.corrcoef() - torch.eye(len(KEYS))).abs().max() < 0.06


def test_a_row_depends_on_its_key_alone(kernel_device):
    keys = torch.tensor(KEYS, device=kernel_device)
    assert keyed_uniform(keys[2:3].clone(), 1500)[0].equal(keyed_uniform(keys, 1500)[2])
