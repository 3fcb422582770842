"""Whatever shares its step, a row's logits are those of PEFT with its adapter alone."""

from unittest.mock import patch

import pytest
import torch

from replicas.model.backends.cuda.adapters import CudaLoraKernels
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Span
from replicas.settings import EngineSettings
from tests.replicas.adapters.loras import KINDS, sequences_and_reference
from tests.replicas.model.architectures import ARCHITECTURES, model_type
from tests.replicas.model.matrices import error
from tests.replicas.model.traffic import Traffic, random_tokens

ATTENTION = [{"r": 4, "target_modules": ["q_proj", "v_proj", "o_proj"]}] * 3
WIDE = {"hidden_size": 160, "intermediate_size": 205}


@pytest.mark.parametrize(
    ("name", "more", "kinds"),
    [
        ("llama", WIDE, KINDS),
        ("granitemoehybrid without experts or Mamba", {}, KINDS),
        ("gemma2", {}, KINDS),
        ("qwen3_moe", {}, ATTENTION),
        ("qwen3_5", {}, KINDS[:1] * 3),
    ],
)
def test_adapters_and_the_base_share_steps_but_no_prefix(tiny_model, tmp_path, name, more, kinds):
    folder = tiny_model(model_type(name), **ARCHITECTURES[name] | more)
    runner = ModelRunner(EngineSettings(folder, 128, "float32", max_step_tokens=48))
    sequence, reference = sequences_and_reference(runner, folder, tmp_path, kinds)
    traffic, shared = Traffic(runner, folder, 48, 2e-3, reference), random_tokens(40, 0)
    traffic.answer([sequence(0, shared)], new_tokens=2)
    traffic.answer([sequence(number, shared) for number in (3, 0, 1, 2, 1)], new_tokens=10, dies_at_step=8)
    assert set(+traffic.seen) >= {"chunk", "reuse", "accepted_draft", "resume"}


def one_step(runner, sequences):
    for page, each in enumerate(sequences):
        each.pages, each.index = [page], page
    return runner.run(Batch.of([Span(each, 0, tuple(each.tokens), 1) for each in sequences])).cpu().clone()


@pytest.mark.parametrize(
    ("settings", "tolerance"), [({"quantization": "int8"}, 0.05), ({"dtype": "bfloat16"}, 0.1)]
)
def test_an_adapter_rides_on_rounded_weights_and_no_neighbour_changes_it(
    tiny_model, tmp_path, settings, tolerance
):
    runner = ModelRunner(EngineSettings(folder := tiny_model(), 64, **settings))
    sequence, reference = sequences_and_reference(runner, folder, tmp_path)
    sequences = [sequence(number, random_tokens(7, 0)) for number in range(4)]
    logits = one_step(runner, sequences)
    for each, row in zip(sequences, logits, strict=True):
        assert error(row, reference(each, torch.tensor([each.tokens]))[0, -1].detach()) < tolerance
        assert "dtype" in settings or one_step(runner, [each])[0].equal(row)
    assert error(logits[0], logits[3]) > 3 * tolerance


@pytest.mark.usefixtures("gpu_path")
@pytest.mark.parametrize("uses_before_recording", [1, 100], ids=["in graphs", "eager"])
def test_stacked_products_follow_a_changing_set_of_adapters(
    tiny_model, tmp_path, monkeypatch, uses_before_recording
):
    monkeypatch.setattr("replicas.model.backends.cuda.graphs.USES_BEFORE_RECORDING", uses_before_recording)
    runner = ModelRunner(EngineSettings(folder := tiny_model(), 64, "float32", kv_cache_bytes=1 << 16))
    sequence, reference = sequences_and_reference(runner, folder, tmp_path)
    for numbers in ([1], [3, 2, 0], [1, 3], [3], [0]):  # the last replays a graph that outlived others
        sequences = [sequence(number, random_tokens(2, number)) for number in numbers]
        expected = [reference(each, torch.tensor([each.tokens]))[0, -1] for each in sequences]
        torch.testing.assert_close(one_step(runner, sequences), torch.stack(expected), atol=1e-3, rtol=0)

    (chunked := sequence(0, random_tokens(4, 0))).pages = [0]
    assert not len(runner.run(Batch.of([Span(chunked, 0, tuple(chunked.tokens[:3]), logits=0)])))


@pytest.mark.usefixtures("gpu_path")
def test_a_step_that_runs_out_of_memory_while_it_stacks_can_be_run_again(tiny_model, tmp_path):
    runner = ModelRunner(EngineSettings(folder := tiny_model(), 64, "float32", kv_cache_bytes=1 << 16))
    sequence, reference = sequences_and_reference(runner, folder, tmp_path, KINDS[:1])
    alone = sequence(0, random_tokens(2, 0))
    with (
        patch.object(CudaLoraKernels, "_stack", side_effect=torch.OutOfMemoryError),
        pytest.raises(torch.OutOfMemoryError),
    ):
        one_step(runner, [alone])
    expected = reference(alone, torch.tensor([alone.tokens]))[:, -1]
    torch.testing.assert_close(one_step(runner, [alone]), expected, atol=1e-3, rtol=0)
