"""Each tensor of a checkpoint is read, or known to be harmless, or the checkpoint is refused."""

import json
import shutil

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file

from replicas.errors import EngineStartError
from replicas.model.architectures.from_checkpoint import read_checkpoint
from replicas.model.backends.cpu.backend import CpuBackend
from replicas.model.loading import load_model
from replicas.parallel.ranks import Ranks
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES
from tests.replicas.model.checkpoints.sample_inputs import SAMPLES, last_logits
from tests.replicas.model.checkpoints.test_formats import PATHS, own_cache, served_logits, with_scheme  # noqa: F401
from tests.replicas.model.matrices import error
from tests.replicas.model.traffic import plain_model

LAYER = "model.layers.0"


def with_tensors(source, folder, tensors, **config):
    shutil.copytree(source, folder)
    save_file(load_file(folder / "model.safetensors") | tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


@pytest.mark.parametrize(("path", "ranks"), [("fused", None), ("general", None), ("fused", Ranks(2))])
def test_the_scales_of_an_awq_activation_are_not_dropped(tmp_path, path, ranks):
    folder = with_tensors(SAMPLES / "awq", tmp_path / "model", {f"{LAYER}.mlp.act.scales": torch.rand(96)})
    settings = EngineSettings(str(folder), 64, optimisations=PATHS[path])
    with pytest.raises(EngineStartError, match=r"no place for, such as model\.layers\.0\.mlp\.act\.scales"):
        load_model(settings, CpuBackend(settings), read_checkpoint, ranks)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", f"{LAYER}.self_attn.q_proj.bias"),
        ("llama", f"{LAYER}.self_attn.q_norm.weight"),
        ("llama", f"{LAYER}.mlp.up_proj.weight_scale"),
        ("llama", f"{LAYER}.mlp.up_proj.pre_quant_scale"),
        ("llama", "model.layers.2.input_layernorm.weight"),
        ("mixtral", f"{LAYER}.block_sparse_moe.experts.0.w1.bias"),
        ("qwen3_moe", f"{LAYER}.mlp.experts.0.down_proj.bias"),
        ("qwen3_moe", f"{LAYER}.mlp.experts.0.down_proj.weight_scale_2"),
        ("qwen3_moe", f"{LAYER}.mlp.experts.0.up_proj.weight_scale_2"),
    ],
)
def test_nor_is_any_other_tensor(tiny_model, tmp_path, family, name):
    folder = with_tensors(
        tiny_model(family, **ARCHITECTURES[family]), tmp_path / "model", {name: torch.rand(32)}
    )
    with pytest.raises(EngineStartError, match=f"no place for.*{name.rpartition('.')[2]}"):
        read_checkpoint(str(folder), torch.float32)


def test_nor_one_of_a_gguf_file(tmp_path):
    shutil.copy(SAMPLES / "llama.gguf", path := tmp_path / "model.gguf")
    gguf.GGUFReader(path, "r+").fields["llama.block_count"].parts[-1][0] -= 1
    with pytest.raises(EngineStartError, match=r"no place for, such as model\.layers\.\d"):
        read_checkpoint(str(path), torch.float32)


def test_harmless_tensors_change_nothing(tiny_model, tmp_path):
    source = tiny_model(tie_word_embeddings=True)
    names = [
        *(f"{LAYER}.self_attn.{each}" for each in ("rotary_emb.inv_freq", "k_scale", "v_proj.output_scale")),
        *(
            "model.layers.2.eh_proj.weight",
            "mtp.fc.weight",
            "v_head.summary.weight",
            "model.visual.pos_embed",
        ),
    ]
    tensors = {name: torch.rand(4) for name in names} | {
        f"{LAYER}.mlp.up_proj.bias": torch.zeros(48),
        "lm_head.weight": load_file(f"{source}/model.safetensors")["model.embed_tokens.weight"],
    }
    folder = with_tensors(source, tmp_path / "model", tensors, num_nextn_predict_layers=1)
    assert served_logits(folder, "float32").equal(served_logits(source, "float32"))


@pytest.mark.parametrize(
    ("family", "name", "tensor"),
    [
        ("qwen3_moe", "mlp.experts.{}.up_proj.input_scale", torch.rand(())),
        ("mixtral", "block_sparse_moe.experts.{}.w1.bias", torch.zeros(48)),
    ],
)
def test_nor_do_harmless_tensors_of_experts(tiny_model, tmp_path, family, name, tensor):
    source = tiny_model(family, **ARCHITECTURES[family])
    tensors = {f"{LAYER}.{name.format(expert)}": tensor.clone() for expert in range(4)}
    folder = with_tensors(source, tmp_path / "model", tensors)
    assert served_logits(folder, "float32").equal(served_logits(source, "float32"))


@pytest.mark.parametrize("path", PATHS)
def test_a_head_that_differs_from_the_embedding_is_used_though_the_config_ties_them(
    tiny_model, tmp_path, path
):
    folder = with_tensors(source := tiny_model(), tmp_path / "model", {}, tie_word_embeddings=True)
    assert error(served_logits(folder, "float32", PATHS[path]), last_logits(plain_model(source))) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz])
def test_each_kind_of_fp8_is_read_with_its_scales(tiny_model, tmp_path, dtype):
    plain, tensors = plain_model(source := tiny_model()), {}
    for name, weight in (each for each in plain.named_parameters() if "_proj" in each[0]):
        scales = weight.data.abs().amax(1, keepdim=True) / 200
        tensors |= {name: (weight.data / scales).to(dtype), f"{name}_scale": scales}
        weight.data = tensors[name].float() * scales
    folder = with_scheme(with_tensors(source, tmp_path / "model", tensors), {"quant_method": "fp8"})
    assert error(served_logits(folder), last_logits(plain)) < 0.05


def test_packed_weights_are_not_guessed_at(tmp_path):
    with pytest.raises(EngineStartError, match="no `quantization_config`"):
        served_logits(with_scheme(shutil.copytree(SAMPLES / "gptq", tmp_path / "model"), None))


def test_each_tensor_of_kimi_k2_has_its_place_in_deepseek_v3(tiny_model, tmp_path):
    source = tiny_model("deepseek_v3", **ARCHITECTURES["deepseek_v3"])
    own_code = {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"}
    folder = with_tensors(source, tmp_path / "model", {}, model_type="kimi_k2", auto_map=own_code)
    assert error(served_logits(folder, "float32"), last_logits(plain_model(source))) < 1e-4
