"""Whatever the scheduler does, each row of logits equals that of plain transformers on the sequence alone."""

import random

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from replicas.errors import EngineStartError
from replicas.model.linear.fbgemm import can_pack
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.pages import PagePool
from replicas.scheduling.scheduler import Scheduler
from replicas.scheduling.sequence import Sequence
from replicas.settings import EngineSettings

WINDOW_ON_SECOND_LAYER = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
FUSABLE = {
    "llama": ("llama", {}),
    "llama, tied and with scaled RoPE": (
        "llama",
        {
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 1e4},
        },
    ),
    "qwen2": ("qwen2", {}),
    "qwen2 with a window": ("qwen2", WINDOW_ON_SECOND_LAYER),
    "qwen3": ("qwen3", {}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral with a window": ("mistral", {"sliding_window": 20}),
}
NEVER_FUSED = {
    "granite, which has its own scale": ("granite", {"attention_multiplier": 0.6, "logits_scaling": 2.0}),
    "granite with experts": ("granitemoe", {"num_local_experts": 4, "attention_multiplier": 0.6}),
    "gemma3": (
        "gemma3_text",
        {
            "sliding_window": 7,
            "layer_types": ["sliding_attention", "full_attention"],
            "query_pre_attn_scalar": 4,
        },
    ),
    "phi3, which rotates half a head": ("phi3", {"partial_rotary_factor": 0.5}),
    "olmo2": ("olmo2", {}),
    "gpt2, which has no RoPE": ("gpt2", {}),
}
FUSED, GENERAL = frozenset({"fusion"}), frozenset()
on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="tests the CPU path")


def random_tokens(count, seed):
    return random.Random(seed).choices(range(256), k=count)


class Rig:
    def __init__(self, folder, dtype="float32", tolerance=1e-4, optimisations=FUSED):
        self.runner = ModelRunner(
            EngineSettings(folder, 640, dtype, kv_cache_bytes=1 << 20, optimisations=optimisations)
        )
        for layer in self.runner.cache.layers:
            layer.fill_(torch.nan)  # as uninitialised memory may be
        self.reference = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.tolerance = tolerance

    def check(self, prompts, new_tokens=4, pages=128, batch_size=8, step_tokens=1024):
        """Extends each prompt, comparing all logits on the way. Returns each step's (start, stop) pairs."""
        scheduler = Scheduler(PagePool(pages, PAGE_SIZE), batch_size, step_tokens)
        final_lengths = {Sequence(list(prompt)): len(prompt) + new_tokens for prompt in prompts}
        for sequence in final_lengths:
            scheduler.add(sequence)
        steps = []
        while spans := scheduler.schedule():
            steps.append([(span.start, span.stop) for span in spans])
            logits = self.runner.run(Batch.of(spans)).cpu()
            scheduler.commit(spans)
            for sequence, row in zip([s.sequence for s in spans if s.logits], logits, strict=True):
                expected = self.reference(torch.tensor([sequence.tokens])).logits[0, -1]
                torch.testing.assert_close(row, expected, atol=self.tolerance, rtol=0)
                sequence.tokens.append(int(expected.argmax()))
                if len(sequence.tokens) == final_lengths[sequence]:
                    scheduler.remove(sequence)
        assert all(len(sequence.tokens) == length for sequence, length in final_lengths.items())
        return steps


PATHS = [*((name, "fused") for name in FUSABLE), *((name, "general") for name in FUSABLE | NEVER_FUSED)]


@pytest.fixture(scope="module", params=PATHS, ids=", ".join)
def rig(request, tiny_model):
    name, form = request.param
    model_type, overrides = (FUSABLE | NEVER_FUSED)[name]
    return Rig(tiny_model(model_type, **overrides), optimisations=FUSED if form == "fused" else GENERAL)


def test_ragged_batch(rig):
    lengths = [600, 1, 33, 16, 33]
    steps = rig.check([random_tokens(length, seed) for seed, length in enumerate(lengths)])
    assert sorted(steps[0]) == [(0, length) for length in sorted(lengths)]


def test_chunked_prefill_beside_decoding(rig):
    steps = rig.check([random_tokens(3, 0), random_tokens(50, 1)], step_tokens=13)
    assert steps[1] == [(3, 4), (10, 22)]


def test_prefix_reuse(rig):
    prefix = random_tokens(40, 0)
    steps = rig.check([[*prefix, 1, 2, 3], [*prefix, 4, 5]], batch_size=1)
    assert [(32, 42)] in steps


def test_a_prefix_that_arrives_twice_at_once_is_computed_once(rig):
    prefix = random_tokens(40, 0)
    steps = rig.check([[*prefix, 1, 2, 3], [*prefix, 4, 5], [*prefix, 4, 5]])
    assert steps[:2] == [[(0, 43)], [(43, 44), (32, 42), (32, 42)]]


def test_preemption(rig):
    steps = rig.check([random_tokens(14, seed) for seed in range(3)], new_tokens=22, pages=4)
    assert any(stop - start > 1 for step in steps[1:] for start, stop in step), "nothing was fed twice"


@pytest.mark.skipif(torch.cuda.is_available() or not can_pack(), reason="needs FBGEMM on a CPU")
@pytest.mark.parametrize("optimisations", [FUSED, GENERAL])
def test_cpu_default_keeps_weights_in_16_bits(tiny_model, optimisations):
    folder = tiny_model("qwen2", tie_word_embeddings=True)
    with pytest.raises(AssertionError, match="not close"):
        Rig(folder, "auto", optimisations=optimisations).check([random_tokens(30, 0)])
    rig = Rig(folder, "auto", tolerance=0.02, optimisations=optimisations)
    rig.check([random_tokens(30, 0), random_tokens(5, 1)], step_tokens=16)


@on_cpu
def test_cpu_default_without_fbgemm(tiny_model, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    Rig(tiny_model(), dtype="auto").check([random_tokens(30, 0)])


@on_cpu
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.3), ("float16", 0.03)])
def test_16_bit_arithmetic_on_request(tiny_model, monkeypatch, dtype, tolerance):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    rig = Rig(tiny_model(), dtype, tolerance)
    rig.check([random_tokens(40, 0), random_tokens(5, 1)])
    assert rig.runner.cache.layers[0].dtype == getattr(torch, dtype)


@on_cpu
def test_untouched_pages_cost_no_memory(tiny_model):
    settings = EngineSettings(tiny_model(), 64, kv_cache_bytes=1 << 30)
    before = psutil.Process().memory_info().rss
    runner = ModelRunner(settings)
    assert sum(layer.nbytes for layer in runner.cache.layers) >= 1 << 30
    assert psutil.Process().memory_info().rss - before < 1 << 28


def test_kv_budget_must_hold_one_sequence(tiny_model):
    folder = tiny_model()
    two_pages = 2 * PAGE_SIZE * 256
    assert ModelRunner(EngineSettings(folder, 32, "float32", kv_cache_bytes=two_pages)).page_count == 2
    with pytest.raises(EngineStartError, match="cannot hold one sequence of 33 tokens"):
        ModelRunner(EngineSettings(folder, 33, "float32", kv_cache_bytes=two_pages))
