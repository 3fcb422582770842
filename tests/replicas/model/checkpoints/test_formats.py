"""Quantised checkpoints, as their own tools write them (see `write_samples.py`)."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import gguf
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer
from replicas.errors import EngineStartError
from replicas.model.architectures.from_checkpoint import read_checkpoint
from replicas.model.checkpoints.files import model_folder
from replicas.model.checkpoints.safetensors_files import SafetensorsFiles
from replicas.model.checkpoints.schemes import stored_weights
from replicas.model.checkpoints.stored import Block, Source, StoredWeight, read, unpacked
from replicas.model.quantised import Quantised
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES
from tests.replicas.model.checkpoints.sample_inputs import CHAT_TEMPLATE, SAMPLES, TEXT, TOKENS, last_logits
from tests.replicas.model.matrices import error
from tests.replicas.model.traffic import plain_model

EXPECTED = load_file(SAMPLES / "expected.safetensors")
GGUF_MODELS = [name for name in EXPECTED if name.endswith(".gguf")]
SCHEMES = [name for name in EXPECTED if ".gguf" not in name]
PATHS = {"fused": frozenset({"fusion"}), "general": frozenset()}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")


def served_logits(path, dtype="auto", optimisations=PATHS["fused"]):
    settings = EngineSettings(
        model_folder(str(path)), 64, dtype, 1 << 20, optimisations=optimisations, quantization="none"
    )
    span = Span(
        Sequence(TOKENS, pages=[0, 1, 2], window_pages={0: 0, 1: 1, 2: 2}), 0, tuple(TOKENS), logits=1
    )
    dense = Source.dense

    def only_plain(source):
        # Latent attention takes that one apart by head.
        assert not source.is_quantised or "kv_b_proj" in repr(source), "a matrix was unpacked whole"
        return dense(source)

    with patch.object(Source, "dense", only_plain):
        return ModelRunner(settings).run(Batch.of([span]))[0].cpu()


def unpacked_logits(path, plain):
    """Those of transformers' own code, with the weights as we read them."""
    weights = read_checkpoint(str(path), torch.float32).state_dict()
    plain.load_state_dict({name: unpacked(weight) for name, weight in weights.items()})
    return last_logits(plain)


def with_scheme(folder, scheme):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    return folder


@pytest.mark.parametrize("name", SCHEMES)
def test_weights_are_those_that_the_tool_reads_back(tiny_model, name):
    shape = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "num_hidden_layers": 1}
    assert error(unpacked_logits(SAMPLES / name, plain_model(tiny_model(**shape))), EXPECTED[name]) < 0.003


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", SCHEMES)
def test_they_are_served_without_being_unpacked(name, path):
    assert error(served_logits(SAMPLES / name, optimisations=PATHS[path]), EXPECTED[name]) < 0.05


@pytest.mark.parametrize("name", [*SCHEMES, "llama.gguf", "k_quants.gguf"])
def test_a_block_that_is_read_alone_is_that_of_the_whole_matrix(name):
    weights = read_checkpoint(str(SAMPLES / name), torch.float32).state_dict().values()
    for weight in (each for each in weights if isinstance(each, StoredWeight)):
        rows, columns = weight.shape
        for block in (
            Block(range(rows // 2, rows), range(columns)),
            Block(range(rows), range(columns // 2)),
            Block(range(3, 21), range(12, columns - 5)),
        ):
            expected = unpacked(weight)[block.rows][:, block.columns]
            torch.testing.assert_close(weight.sources[0].read_block(block).float(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that a process reads")
@pytest.mark.parametrize("block", [Block(range(256, 512), range(1024)), Block(range(1024), range(256, 512))])
def test_a_block_is_taken_without_the_rest_of_its_matrix(tmp_path, block):
    save_file({"weight": torch.randn(1024, 1024)}, tmp_path / "model.safetensors")
    [source] = stored_weights(SafetensorsFiles(tmp_path), {})["weight"].sources
    before = psutil.Process().io_counters().read_chars
    assert source.read_block(block).untyped_storage().nbytes() == 4 * 256 * 1024
    assert psutil.Process().io_counters().read_chars - before < 1.1 * 4 * 256 * 1024


@pytest.mark.usefixtures("gpu_path")
@pytest.mark.parametrize("name", ["fp8_block", "gptq"])
def test_they_are_served_on_a_gpu(name):
    assert error(served_logits(SAMPLES / name, "float32"), EXPECTED[name]) < 0.003


@pytest.mark.parametrize("name", GGUF_MODELS)
def test_a_gguf_file_gives_the_model_that_it_was_made_from(name):
    assert error(served_logits(SAMPLES / name, "float32"), EXPECTED[name]) < 1e-4
    tokenizer = read_tokenizer(folder := model_folder(str(SAMPLES / name)))
    assert tokenizer.encode(TEXT, add_special_tokens=False) == (tokens := EXPECTED[f"{name} tokens"].tolist())
    assert tokenizer.chat_template == CHAT_TEMPLATE
    vocabulary = load_vocabulary(folder, [])
    assert b"".join(map(vocabulary.text, tokens)).decode() == " " * vocabulary.adds_prefix_space + TEXT
    assert vocabulary.eos_ids == (2,)
    assert "<|turn|>" in vocabulary.control_tokens.values()


def test_each_type_of_gguf_block(tiny_model):
    model, bits = read_checkpoint(str(path := SAMPLES / "k_quants.gguf"), torch.float32), {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    tensors = {each.name: each for each in gguf.GGUFReader(path).tensors}
    for name, weight in model.named_parameters():
        tensor, [matrix] = tensors[names.get_name(name, [".weight"])], read(weight)
        if isinstance(matrix, Quantised):
            bits[tensor.tensor_type.name] = matrix.bits
            expected = torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))
            assert error(matrix.float(), expected) < (1e-5 if matrix.bits == 4 else 0.006)
    assert bits == {"Q2_K": 4, "Q3_K": 4, "Q4_0": 4, "Q4_K": 4, "Q5_K": 8, "Q6_K": 8, "Q8_0": 8}
    plain = plain_model(
        tiny_model(
            "qwen3", vocab_size=300, hidden_size=256, intermediate_size=256, head_dim=16, num_hidden_layers=1
        )
    )
    assert error(served_logits(path), unpacked_logits(path, plain)) < 0.03


def test_gpt_oss_in_mxfp4(tiny_model, tmp_path):
    """Its tool needs a GPU. Any bytes are valid codes, and transformers says what they stand for."""
    source = tiny_model("gpt_oss", **ARCHITECTURES["gpt_oss"] | {"intermediate_size": 64})
    folder, plain = shutil.copytree(source, tmp_path / "mxfp4"), plain_model(source)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(tensors, folder / "model.safetensors")
    assert error(served_logits(with_scheme(folder, {"quant_method": "mxfp4"})), last_logits(plain)) < 0.03


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v3"])
def test_experts_in_block_fp8(tiny_model, tmp_path, name):
    """As DeepSeek and Qwen publish them: a block at the edge of a matrix may be smaller."""
    source = tiny_model(name, **ARCHITECTURES[name])
    folder, undone = (shutil.copytree(source, tmp_path / each) for each in ("fp8", "undone"))
    tensors = load_file(folder / "model.safetensors")
    weights = dict(tensors)
    for key in [key for key in tensors if "_proj" in key and key.endswith(".weight")]:
        rows, columns = tensors[key].shape
        scales = (torch.rand(-(-rows // 16), -(-columns // 16)) + 1) / 200
        spread = scales.kron(torch.ones(16, 16))[:rows, :columns]
        tensors[key], tensors[f"{key}_scale_inv"] = (tensors[key] / spread).to(torch.float8_e4m3fn), scales
        weights[key] = tensors[key].float() * spread
    save_file(tensors, folder / "model.safetensors")
    save_file(weights, undone / "model.safetensors")
    with_scheme(folder, {"quant_method": "fp8", "weight_block_size": [16, 16]})
    expected = last_logits(plain_model(undone))
    assert error(unpacked_logits(folder, plain_model(source)), expected) < 1e-4
    assert error(served_logits(folder), expected) < 0.05


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        ({"quant_method": "hqq"}, "quantised by hqq"),
        ({"quant_method": "awq", "version": "GEMV"}, "awq weights in the gemv layout"),
        ({"quant_method": "gptq", "bits": 3}, "gptq weights of 3 bits"),
        (
            {
                "quant_method": "compressed-tensors",
                "format": "nvfp4-pack-quantized",
                "config_groups": {"a": {}},
            },
            "nvfp4-pack-quantized",
        ),
    ],
)
def test_another_scheme_is_refused_by_name(tmp_path, scheme, cause):
    with pytest.raises(EngineStartError, match=cause):
        served_logits(with_scheme(shutil.copytree(SAMPLES / "awq", tmp_path / "model"), scheme))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[: len(data) // 2], "not a whole GGUF file"),
        (lambda data: b"<html>" + data, "not a whole GGUF file"),
        (lambda data: data.replace(b"qwen2", b"rwkv6"), "GGUF files of rwkv6 are not supported"),
    ],
)
def test_a_gguf_file_that_cannot_be_served_says_why(tmp_path, change, cause):
    Path(path := tmp_path / "model.gguf").write_bytes(change((SAMPLES / "qwen2.gguf").read_bytes()))
    with pytest.raises(EngineStartError, match=cause):
        model_folder(str(path))


def test_a_gguf_file_on_the_hub_is_named_by_its_type_or_in_full(tmp_path, monkeypatch):
    """The hub is out of reach, so its copy on disk serves."""
    repo, commit = tmp_path / "models--org--tiny", "0" * 40
    for folder in (repo / "refs", snapshot := repo / "snapshots" / commit):
        folder.mkdir(parents=True)
    (repo / "refs/main").write_text(commit)
    for name in ("tiny-q8_0.gguf", "a.Q4_0.gguf", "b.Q4_0.gguf"):
        shutil.copy(SAMPLES / "qwen2.gguf", snapshot / name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folders = set(
        map(model_folder, ["org/tiny:Q8_0", "org/tiny/tiny-q8_0.gguf", str(snapshot / "tiny-q8_0.gguf")])
    )
    assert len(folders) == 1
    with pytest.raises(EngineStartError, match="has 2 files like"):
        model_folder("org/tiny:Q4_0")


def test_a_gguf_file_splits_text_in_the_way_that_it_names(tmp_path):
    def pieces(name):
        data = (SAMPLES / "qwen2.gguf").read_bytes()
        # A string follows its length. The longer name takes its room from the padding before the tensors.
        old, new = (len(each).to_bytes(8, "little") + each.encode() for each in ("gpt-2", name))
        end = gguf.GGUFReader(SAMPLES / "qwen2.gguf").data_offset
        (path := tmp_path / f"{name}.gguf").write_bytes(data[:end].replace(old, new)[:end] + data[end:])
        splitter = read_tokenizer(model_folder(str(path))).backend_tokenizer.pre_tokenizer
        return [piece for piece, _ in splitter.pre_tokenize_str("a  12")]

    assert (pieces("gpt-2"), pieces("smollm")) == (["a", "Ġ", "Ġ12"], ["a", "ĠĠ", "1", "2"])
    assert pieces("qwen2") == ["a", "Ġ", "Ġ", "1", "2"]
    with pytest.raises(EngineStartError, match="pre-tokenizer bloom"):
        pieces("bloom")
