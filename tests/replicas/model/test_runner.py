"""A runner's precision and its memory."""

from itertools import pairwise

import psutil
import pytest
import torch

from replicas.errors import EngineStartError
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES, model_type
from tests.replicas.model.traffic import Traffic, plain_model, random_tokens

FUSED, GENERAL = frozenset({"fusion"}), frozenset()
on_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="tests the CPU path")


def check_logits(folder, dtype, tolerance=1e-4, optimisations=FUSED, quantization="none"):
    runner = ModelRunner(
        EngineSettings(
            folder, 640, dtype, kv_cache_bytes=1 << 20, optimisations=optimisations, quantization=quantization
        )
    )
    Traffic(runner, folder, 512, tolerance).answer([random_tokens(40, 0), random_tokens(5, 1)], new_tokens=4)
    return runner


def test_a_scan_with_many_runs_takes_them_in_several_rounds(tiny_model, monkeypatch):
    monkeypatch.setattr("replicas.model.caches.recurrent._MOST_RUNS", 2)
    folder = tiny_model("qwen3_next", **ARCHITECTURES["qwen3_next"])
    runner = ModelRunner(EngineSettings(folder, 64, "float32"))
    Traffic(runner, folder, 512).answer([random_tokens(4, seed) for seed in range(5)], new_tokens=4)


@on_cpu
@pytest.mark.parametrize(("dtype", "quantization"), [("float32", "none"), ("auto", "int8")])
def test_two_threads_give_the_logits_of_one(tiny_model, dtype, quantization):
    def logits(threads):
        runner = ModelRunner(
            EngineSettings(
                tiny_model(hidden_size=160), 640, dtype, 1 << 20, threads=threads, quantization=quantization
            )
        )
        tokens = tuple(random_tokens(90, 0))
        return runner.run(Batch.of([Span(Sequence(list(tokens), pages=[*range(6)]), 0, tokens, logits=9)]))

    torch.testing.assert_close(logits(2), logits(1), atol=1e-4, rtol=0)


@on_cpu
@pytest.mark.parametrize("optimisations", [FUSED, GENERAL])
def test_unquantised_weights_are_kept_in_16_bits(tiny_model, optimisations):
    folder = tiny_model("qwen2", tie_word_embeddings=True)
    with pytest.raises(AssertionError, match="not close"):
        check_logits(folder, "auto", optimisations=optimisations)
    check_logits(folder, "auto", 0.02, optimisations)


@on_cpu
@pytest.mark.parametrize("name", ["gpt_oss", "deepseek_v3", "qwen3_next", "nemotron_h", "phi3"])
def test_checkpoints_in_bfloat16_are_computed_in_float32(tiny_model, tmp_path, name):
    plain_model(tiny_model(model_type(name), **ARCHITECTURES[name])).bfloat16().save_pretrained(tmp_path)
    check_logits(str(tmp_path), "auto", 1e-3)


@on_cpu
@pytest.mark.parametrize("optimisations", [FUSED, GENERAL])
def test_weights_are_rounded_to_8_bits_only_on_request(tiny_model, optimisations):
    folder = tiny_model("qwen2", tie_word_embeddings=True)
    assert check_logits(folder, "auto", 0.02, optimisations, "auto").cache.layers[0].dtype == torch.float32
    with pytest.raises(AssertionError, match="not close"):
        check_logits(folder, "auto", 0.02, optimisations, "int8")
    assert check_logits(folder, "auto", 0.25, optimisations, "int8").cache.layers[0].dtype == torch.float16


@on_cpu
@pytest.mark.parametrize(("quantization", "tolerance"), [("none", 0.3), ("int8", 0.5)])
def test_bfloat16_arithmetic_on_request(tiny_model, quantization, tolerance):
    runner = check_logits(tiny_model(), "bfloat16", tolerance, quantization=quantization)
    assert runner.cache.layers[0].dtype == torch.bfloat16


@on_cpu
@pytest.mark.parametrize("quantization", ["none", "int8", "int4"])
@pytest.mark.parametrize("name", ["mistral", "qwen3"])
def test_a_rows_logits_do_not_depend_on_its_batch_by_a_bit(tiny_model, name, quantization):
    """Rounded activations would magnify the least difference, and a draft could then change an answer."""
    folder = tiny_model(name, **ARCHITECTURES[name] | {"intermediate_size": 200, "head_dim": 80})
    runner = ModelRunner(EngineSettings(folder, 256, kv_cache_bytes=1 << 22, quantization=quantization))
    tokens = random_tokens(90, 0)

    def span(first_page, start, stop):
        pages = list(range(first_page, first_page + 6))
        return Span(
            Sequence(tokens, pages=pages, index=first_page),
            start,
            tuple(tokens[start:stop]),
            logits=stop - start,
        )

    singly = torch.cat([runner.run(Batch.of([span(0, at, at + 1)])) for at in range(90)])
    for start, stop in pairwise([0, 7, 8, 45, 50, 90]):
        together = runner.run(Batch.of([span(6, 0, 11), span(12, start, stop)]))
        assert together[11:].equal(singly[start:stop])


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
    assert ModelRunner(EngineSettings(folder, 32, "float32", kv_cache_bytes=two_pages)).sizes.pages == 2
    with pytest.raises(EngineStartError, match="cannot hold one sequence of 33 tokens"):
        ModelRunner(EngineSettings(folder, 33, "float32", kv_cache_bytes=two_pages))


@pytest.mark.parametrize(
    "name", ["mistral", "gemma2", "gemma4_text with experts", "deepseek_v3", "qwen3_next"]
)
def test_all_that_is_kept_stays_within_the_budget(tiny_model, name):
    folder, budget = tiny_model(model_type(name), **ARCHITECTURES[name]), 1 << 22
    runner = ModelRunner(EngineSettings(folder, 1024, "float32", kv_cache_bytes=budget))
    held = sum(layer[:-1].nbytes for layer in {*runner.cache.layers, *runner.states.layers})
    assert 0.99 * budget < held <= budget


def test_window_layers_hold_a_sequence_far_longer_than_their_pages(tiny_model):
    folder = tiny_model("mistral", sliding_window=20)
    settings = EngineSettings(folder, 640, "float32", kv_cache_bytes=7 * PAGE_SIZE * 256, max_step_tokens=48)
    traffic = Traffic(ModelRunner(settings), folder, step_tokens=48)
    traffic.answer([random_tokens(600, 0)], new_tokens=8)
    assert traffic.seen["chunk"] >= 12
