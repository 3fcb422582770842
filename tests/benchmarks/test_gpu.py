import re
import subprocess
import sys

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks import gpu
from tests.replicas.conftest import byte_tokenizer


def test_a_tiny_shape_prints_both_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "BATCH", 2)
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.save_pretrained(tmp_path)
    gpu.main([f"--tokenizer={tmp_path}", "--shape=tiny", "--prompt-tokens=8", "--steps=5", "--bandwidth=20"])
    printed = capsys.readouterr().out
    assert re.search(r"Batch 1: [\d.]+ ms a step, [\d.]+% of the limit at 20 GB/s", printed)
    assert re.search(r"Batch 2: [\d.]+ ms free, [\d.]+ ms constrained, [+-][\d.]+%", printed)


def test_the_limit_counts_each_matrix_and_the_context():
    config = LlamaConfig(**gpu.SHAPES["llama-8b"])
    with torch.device("meta"):
        model = LlamaForCausalLM(config)
    weights = sum(each.weight.numel() for each in model.modules() if isinstance(each, torch.nn.Linear))
    assert model.num_parameters() == pytest.approx(8.03e9, rel=1e-3)
    assert gpu.bytes_read(config, context=10) == 2 * weights + 10 * (128 << 10)


def test_it_and_the_engine_import_without_ray_numba_or_triton(pytestconfig):
    program = "import sys; sys.modules.update(ray=None, numba=None, triton=None); import benchmarks.gpu"
    assert subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).returncode == 0
