"""Two processes over NCCL, each of which sees one GPU, as Ray arranges it."""

import os
import pickle
import subprocess
import sys

import pytest
import torch

from replicas.model.runner import ModelRunner
from replicas.parallel.ranks import JoinedRanks
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES
from tests.replicas.model.traffic import Traffic, random_tokens

FOLLOW = """
import pickle, sys
from replicas.model.runner import ModelRunner
from replicas.parallel.ranks import JoinedRanks
meeting, settings = pickle.load(sys.stdin.buffer)
(ranks := JoinedRanks.follow(meeting, "127.0.0.1", 1)).meet()
ModelRunner(settings, ranks=ranks).follow(ranks)
"""


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_two_gpus_equal_transformers(tiny_model, name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    folder = tiny_model(name, **ARCHITECTURES[name])
    settings = EngineSettings(folder, 128, "float32", 1 << 20, max_step_tokens=48)
    ranks, meeting = JoinedRanks.lead("127.0.0.1", 2)
    env = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[1]}
    with subprocess.Popen([sys.executable, "-c", FOLLOW], stdin=subprocess.PIPE, env=env) as follower:
        try:
            pickle.dump((meeting, settings), follower.stdin)
            follower.stdin.flush()
            ranks.meet()
            traffic = Traffic(ModelRunner(settings, ranks=ranks), folder, 48)
            traffic.answer([random_tokens(60, 0), [1]], new_tokens=6)
        finally:
            follower.kill()
