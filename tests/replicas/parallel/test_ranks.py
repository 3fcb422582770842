"""Ranks give the logits of one. Here they are threads over gloo, which is far quicker than processes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from transformers import AutoConfig

from replicas.errors import EngineStartError
from replicas.model import runner as runner_module
from replicas.model.architectures.support import check_support
from replicas.model.checkpoints.files import model_folder
from replicas.model.precision import Precision
from replicas.model.runner import ModelRunner
from replicas.parallel.ranks import JoinedRanks
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings
from tests.replicas.adapters.loras import sequences_and_reference
from tests.replicas.images.models import sequences_with_images
from tests.replicas.model.architectures import ARCHITECTURES, model_type
from tests.replicas.model.checkpoints.sample_inputs import SAMPLES, TOKENS
from tests.replicas.model.matrices import error
from tests.replicas.model.traffic import Traffic, random_tokens

SPLIT = ["qwen2", "granitemoehybrid without experts or Mamba", "gemma3", "phi3"]
WITH_EXPERTS = ["qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next"]


@contextmanager
def leader_of(settings, count=2):
    first, meeting = JoinedRanks.lead("127.0.0.1", count)
    lock, load = threading.Lock(), runner_module.load_model

    def in_turn(*arguments):
        with lock:  # transformers patches torch while it loads
            return load(*arguments)

    def follow(rank):
        (ranks := JoinedRanks.follow(meeting, "127.0.0.1", rank)).meet()
        try:
            ModelRunner(settings, ranks=ranks).follow(ranks)
        finally:
            del ranks._gloo

    with patch.object(runner_module, "load_model", in_turn), ThreadPoolExecutor() as threads:
        followers = [threads.submit(follow, rank) for rank in range(1, count)]
        first.meet()
        try:
            yield ModelRunner(settings, ranks=first)
        finally:
            del first._gloo  # as if its process had died
    for follower in followers:
        with pytest.raises(RuntimeError, match="Connection"):
            follower.result()


def first_logits(runner):
    return runner.run(Batch.of([Span(Sequence(TOKENS, pages=[0, 1, 2]), 0, tuple(TOKENS), 1)]))[0]


@pytest.mark.parametrize("name", SPLIT + WITH_EXPERTS)
def test_two_ranks_equal_transformers(tiny_model, name):
    folder = tiny_model(model_type(name), **ARCHITECTURES[name])
    with leader_of(EngineSettings(folder, 128, "float32", 1 << 20, max_step_tokens=48)) as runner:
        traffic, shared = Traffic(runner, folder, 48), random_tokens(60, 0)
        traffic.answer([shared, shared[:40], [1]], new_tokens=6, dies_at_step=5)


def test_a_rank_holds_its_share_of_the_weights_and_the_cache_and_shares_need_not_be_even(tiny_model):
    folder = tiny_model(
        num_attention_heads=6,
        num_key_value_heads=3,
        hidden_size=36,
        intermediate_size=50,
        vocab_size=271,
        attention_bias=True,
    )
    settings, linear, sizes = EngineSettings(folder, 64, "float32"), Precision.linear, {}

    def counted(self, weight, *more, **named):
        sizes.setdefault(threading.get_ident(), []).append(weight.numel())
        return linear(self, weight, *more, **named)

    with patch.object(Precision, "linear", counted):
        alone = ModelRunner(settings)
        whole = sum(sizes.pop(threading.get_ident()))
        with leader_of(settings, 3) as runner:
            torch.testing.assert_close(first_logits(runner), first_logits(alone), atol=1e-4, rtol=0)
    shares = list(map(sum, sizes.values()))
    assert sum(shares) == whole and max(shares) < 0.35 * whole
    assert 3 * runner.cache.layers[0][0].numel() == alone.cache.layers[0][0].numel()


@pytest.mark.parametrize("name", ["awq", "gptq", "fp8_block", "w8a8", "llama.gguf"])
def test_quantised_checkpoints_are_split_too(tmp_path, monkeypatch, name):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    settings = EngineSettings(model_folder(str(SAMPLES / name)), 64, "float32", 1 << 20, quantization="none")
    with leader_of(settings) as runner:
        assert error(first_logits(runner), first_logits(ModelRunner(settings))) < 0.03


def test_adapters_reach_every_rank(tiny_model, tmp_path):
    name = "granitemoehybrid without experts or Mamba"
    folder = tiny_model(model_type(name), **ARCHITECTURES[name])
    with leader_of(EngineSettings(folder, 64, "float32", 1 << 20)) as runner:
        sequence, reference = sequences_and_reference(runner, folder, tmp_path)
        traffic = Traffic(runner, folder, 48, reference=reference)
        for numbers in ([0], [1, 3, 0, 2]):
            traffic.answer([sequence(number, random_tokens(9, 0)) for number in numbers], new_tokens=3)


def test_images_reach_every_rank(vision_model):
    folder = vision_model("qwen3_vl")
    with leader_of(EngineSettings(folder, 256, "float32", 1 << 20, takes_images=True)) as runner:
        sequence, reference = sequences_with_images(runner, folder)
        Traffic(runner, folder, 48, reference=reference).answer([sequence("a", 0, "b")], new_tokens=3)


@pytest.mark.parametrize(
    ("kind", "shape", "ranks", "cause"),
    [
        (
            "llama",
            {"num_attention_heads": 24, "num_key_value_heads": 6, "hidden_size": 96},
            4,
            "These do: 1, 2, 3, 6.",
        ),
        ("gpt2", {}, 2, "no plan"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(kind, shape, ranks, cause):
    with pytest.raises(EngineStartError, match=cause):
        check_support(AutoConfig.for_model(kind, num_hidden_layers=1, **shape), 64, ranks)
