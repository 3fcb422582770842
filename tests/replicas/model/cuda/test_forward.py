"""Whole steps, loaded as on a GPU, against plain transformers on each sequence alone."""

import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from replicas.errors import EngineStartError
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES, model_type
from tests.replicas.model.traffic import Traffic, random_tokens, spoil_memory

pytestmark = pytest.mark.usefixtures("gpu_path")

ONE_KV_HEAD = {"num_attention_heads": 2, "num_key_value_heads": 1}  # the interpreter is slow for each program


def feed(sequence, start, stop, logits):
    return Span(sequence, start, tuple(sequence.tokens[start:stop]), logits)


@pytest.mark.parametrize(
    ("model_type", "overrides", "dtype", "tolerance"),
    [
        ("llama", {}, "float32", 1e-4),
        ("qwen2", ONE_KV_HEAD, "float16", 0.03),
        pytest.param("llama", {}, "auto", 0.3, marks=pytest.mark.cuda),
        ("qwen3", ONE_KV_HEAD, "float32", 1e-4),
        ("mistral", {**ONE_KV_HEAD, "sliding_window": 9}, "float32", 1e-4),
        ("granitemoe", {**ONE_KV_HEAD, "num_local_experts": 4}, "float32", 1e-4),
    ],
)
def test_prompts_drafts_and_decodes(tiny_model, model_type, overrides, dtype, tolerance):
    folder = tiny_model(model_type, **overrides)
    runner = ModelRunner(EngineSettings(folder, 64, dtype, kv_cache_bytes=1 << 16))
    spoil_memory(runner)
    reference = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    rng = random.Random(0)
    first = Sequence(rng.choices(range(256), k=40), pages=[0, 5, 2])
    second = Sequence(first.tokens[:16] + rng.choices(range(256), k=8), pages=[0, 3], index=1)
    steps = [
        [feed(first, 0, 33, logits=0)],  # in large tiles
        [feed(first, 33, 34, logits=1), feed(second, 16, 20, logits=3)],  # padded, and after a shared page
        [feed(second, 19, 20, logits=1)],  # over a draft that did not come true
        [feed(second, 20, 21, logits=1), feed(first, 34, 36, logits=2)],
    ]
    for spans in steps:
        expected = [
            reference(torch.tensor([span.sequence.tokens])).logits[0, span.stop - span.logits : span.stop]
            for span in spans
        ]
        torch.testing.assert_close(
            runner.run(Batch.of(spans)).cpu(), torch.cat(expected), atol=tolerance, rtol=0
        )


INTERPRETED = {"mistral", "gpt_oss", "gemma4_text with experts", "deepseek_v3", "phi3", "qwen3_next"}
"""Between them they have every feature of the back end. The interpreter is too slow for the others."""


@pytest.mark.parametrize(
    "name",
    [name if name in INTERPRETED else pytest.param(name, marks=pytest.mark.cuda) for name in ARCHITECTURES],
)
def test_each_architecture(tiny_model, name):
    fewer_heads = ONE_KV_HEAD if name.startswith("gemma4_text") else {}  # it has the most layers
    folder = tiny_model(model_type(name), **fewer_heads | ARCHITECTURES[name])
    runner = ModelRunner(EngineSettings(folder, 128, "float32", kv_cache_bytes=1 << 17, max_step_tokens=8))
    length = 61 if name == "phi3" else 35  # past LongRoPE's short length, or a page past the window
    Traffic(runner, folder, 8).answer([random_tokens(length, 0), random_tokens(2, 1)], new_tokens=3)


@pytest.mark.cuda
@pytest.mark.parametrize("model_type", ["llama", "olmo2"])
def test_graphs_of_every_size_replay_in_any_order(tiny_model, model_type):
    folder = tiny_model(model_type, head_dim=128)
    runner = ModelRunner(EngineSettings(folder, 1024, "float32", kv_cache_bytes=1 << 23))
    rng = random.Random(0)
    sequence = Sequence(rng.choices(range(256), k=900), pages=rng.sample(range(runner.sizes.pages), 57))
    reference = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    expected = reference(torch.tensor([sequence.tokens])).logits[0]
    runner.run(Batch.of([feed(sequence, 0, 500, logits=0)]))
    runner.run(Batch.of([feed(sequence, 500, 900, logits=0)]))
    for batch in (1, 512, 3, 300, 2, 65, 17, 200, 40, 100, 8, 130, 9, 30, 50, 1):
        positions = rng.sample(range(900), batch)
        logits = runner.run(Batch.of([feed(sequence, at, at + 1, logits=1) for at in positions]))
        torch.testing.assert_close(logits.cpu(), expected[positions], atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["lfm2", "qwen3_next", "nemotron_h"])
def test_recurrent_steps_are_padded_to_shapes_that_get_a_graph(tiny_model, monkeypatch, name):
    monkeypatch.setattr("replicas.model.backends.cuda.graphs.USES_BEFORE_RECORDING", 1)
    folder = tiny_model(model_type(name), **ONE_KV_HEAD | ARCHITECTURES[name])
    runner = ModelRunner(EngineSettings(folder, 64, "float32", kv_cache_bytes=1 << 18, max_step_tokens=16))
    Traffic(runner, folder, 16).answer([random_tokens(size, size) for size in (3, 3, 4)], new_tokens=4)
    assert any(each.runs == 4 for shape in runner._forward._late_graphs for each in shape.rounds)


def test_the_default_cache_is_16_bit_and_takes_the_room_there_is(tiny_model, monkeypatch):
    rooms = iter([1 << 16, 1 << 10])
    monkeypatch.setattr("replicas.model.backends.cuda.backend.kv_cache_budget", lambda *_: next(rooms))
    settings = EngineSettings(tiny_model(**ONE_KV_HEAD), 64)
    cache = ModelRunner(settings).cache
    assert sum(layer[:-1].nbytes for layer in cache.layers) == 1 << 16
    assert cache.layers[0].element_size() == 2
    with pytest.raises(EngineStartError, match="cannot hold one sequence"):
        ModelRunner(settings)


def test_the_default_cache_comes_out_of_the_models_share(tiny_model, monkeypatch):
    monkeypatch.setattr("replicas.model.backends.selection.require_gpus", lambda _: None)
    with pytest.raises(EngineStartError, match="A KV cache of 0 bytes"):
        ModelRunner(EngineSettings(tiny_model(**ONE_KV_HEAD), 64, gpu_share=0.001))
