"""Whole steps, loaded as on a GPU, against plain transformers on each sequence alone."""

import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from replicas.errors import EngineStartError
from replicas.model.runner import ModelRunner
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings

pytestmark = pytest.mark.usefixtures("gpu_path")

ONE_KV_HEAD = {"num_attention_heads": 2, "num_key_value_heads": 1}  # the interpreter is slow for each program


def feed(sequence, start, stop, logits):
    return Span(sequence, start, tuple(sequence.tokens[start:stop]), logits)


@pytest.mark.parametrize(
    ("model_type", "overrides", "dtype", "tolerance"),
    [
        ("llama", {}, "float32", 1e-4),
        ("qwen2", ONE_KV_HEAD, "float16", 0.03),
        ("qwen3", ONE_KV_HEAD, "float32", 1e-4),
        ("mistral", {**ONE_KV_HEAD, "sliding_window": 9}, "float32", 1e-4),
        ("granite", {}, "float32", 1e-4),  # is not fused
    ],
)
def test_prompts_drafts_and_decodes(tiny_model, model_type, overrides, dtype, tolerance):
    folder = tiny_model(model_type, **overrides)
    runner = ModelRunner(EngineSettings(folder, 64, dtype, kv_cache_bytes=1 << 16))
    runner._cache.fill_(torch.nan)  # as uninitialised memory may be
    reference = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    rng = random.Random(0)
    first = Sequence(rng.choices(range(256), k=40), pages=[0, 5, 2])
    second = Sequence(first.tokens[:16] + rng.choices(range(256), k=8), pages=[0, 3])
    steps = [
        [feed(first, 0, 33, logits=0)],  # too long for a graph
        [feed(first, 33, 34, logits=1), feed(second, 16, 20, logits=3)],  # padded, and after a shared page
        [feed(second, 19, 20, logits=1)],  # over a draft that did not come true
        [feed(second, 20, 21, logits=1), feed(first, 34, 36, logits=2)],
    ]
    for spans in steps:
        expected = [
            reference(torch.tensor([span.sequence.tokens])).logits[0, span.stop - span.logits : span.stop]
            for span in spans
        ]
        torch.testing.assert_close(runner.run(spans).cpu(), torch.cat(expected), atol=tolerance, rtol=0)


def test_the_default_cache_is_16_bit_and_takes_the_room_there_is(tiny_model, monkeypatch):
    rooms = iter([1 << 16, 1 << 10])
    monkeypatch.setattr("replicas.model.loading.room_for_cache", lambda *_: next(rooms))
    settings = EngineSettings(tiny_model(**ONE_KV_HEAD), 64)
    cache = ModelRunner(settings)._cache
    assert (cache.nbytes, cache.element_size()) == (1 << 16, 2)
    with pytest.raises(EngineStartError, match="cannot hold one sequence"):
        ModelRunner(settings)
