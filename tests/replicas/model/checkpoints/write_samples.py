"""Has each format's own tool write a tiny random model into `samples/`.

Beside each goes what it should give: the logits of plain transformers with the weights as the tool reads them
back, and a text's tokens. The tools pin other versions than ours, so they need an environment of their own:

    pip install llmcompressor sentencepiece pytest && pip install --no-deps auto-gptq autoawq
    python -m tests.replicas.model.checkpoints.write_samples LLAMA_CPP_SOURCE LLAMA_QUANTIZE
"""

import json
import runpy
import shutil
import subprocess
import sys
from copy import deepcopy
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import sentencepiece
import torch
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    CompressedTensorsConfig,
    PreTrainedTokenizerFast,
)

from tests.replicas.conftest import TINY_SHAPE, byte_tokenizer
from tests.replicas.model.architectures import ARCHITECTURES
from tests.replicas.model.checkpoints.sample_inputs import CHAT_TEMPLATE, SAMPLES, TEXT, last_logits

GROUP = 32
WIDE = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "num_hidden_layers": 1}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1e2,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
GGUF_MODELS = {
    "llama": {"rope_parameters": LLAMA_3_ROPE, "head_dim": 16},
    "mistral": {"sliding_window": None},
    "qwen2": {},
    "qwen3": ARCHITECTURES["qwen3 past its context"],
    "qwen3_moe": ARCHITECTURES["qwen3_moe"] | {"norm_topk_prob": True},
    "granite": ARCHITECTURES["granite"],
    "smollm3": {"num_hidden_layers": 4, "intermediate_size": 16},
    "gemma3_text": {
        "num_hidden_layers": 6,
        "intermediate_size": 16,
        "sliding_window": 20,
        "query_pre_attn_scalar": 8,
    },
}
GGUF_TYPES = {"attn_q": "q5_k", "attn_k": "q4_0", "attn_v": "q6_k", "attn_output": "q8_0", "ffn_gate": "q3_k"}


def tiny_model(model_type="llama", **overrides):
    torch.manual_seed(0)
    shape = TINY_SHAPE | {"tie_word_embeddings": model_type != "qwen2"} | deepcopy(overrides)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape))
    for parameter in model.parameters():
        spread = 0.2 * (parameter.unique().numel() == 1)
        parameter.data = (parameter.data + spread * torch.randn_like(parameter)).half().float()
    return model.eval()


def projections(model):
    return [(name, each) for name, each in model.named_modules() if name.endswith("_proj")]


def write_compressed_tensors(name, preset, **changes):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    with TemporaryDirectory() as folder:
        tiny_model(**WIDE).half().save_pretrained(folder)
        byte_tokenizer().save_pretrained(folder)
        model = oneshot(
            folder, recipe=QuantizationModifier(config_groups={"all": scheme}, ignore=["lm_head"])
        )
        model.save_pretrained(folder, save_compressed=True)
        (SAMPLES / name).mkdir()
        for file in ("config.json", "model.safetensors"):
            shutil.copy(Path(folder, file), SAMPLES / name)
        undone = AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=CompressedTensorsConfig(run_compressed=False)
        )
    plain = tiny_model(**WIDE)
    for module, layer in projections(plain):
        layer.weight.data = undone.get_submodule(module).weight.float()
    return plain


def write_packed(name, pack, **scheme):
    """`pack` gives the tool's own layer."""
    plain, packed = tiny_model(**WIDE), tiny_model(**WIDE).half()
    for module, layer in projections(plain):
        packed.set_submodule(module, own := pack(packed.get_submodule(module), scheme["bits"]))
        layer.weight.data = own(torch.eye(layer.in_features).half()[None])[0].T.float()
    packed.config.quantization_config = scheme | {"group_size": GROUP}
    packed.save_pretrained(SAMPLES / name)
    (SAMPLES / name / "generation_config.json").unlink()
    return plain


def pack_awq(layer, bits):
    from awq.modules.linear.gemm import WQLinear_GEMM

    layer.weight.data, scales, zeros = rounded(layer.weight.data, bits)
    return WQLinear_GEMM.from_linear(
        layer, bits, GROUP, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )


def pack_gptq(layer, bits):
    """At 4 bits the inputs are grouped out of order, as under `desc_act`."""
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    order = torch.randperm(layer.in_features) if bits == 4 else torch.arange(layer.in_features)
    layer.weight.data[:, order], scales, zeros = rounded(layer.weight.data[:, order], bits)
    packed = QuantLinear(bits, GROUP, layer.in_features, layer.out_features, bias=False)
    packed.pack(layer, scales.float(), zeros.float(), (order.argsort() // GROUP).int())
    return packed


def rounded(weights, bits):
    groups = weights.float().unflatten(1, (-1, GROUP))
    lowest = groups.amin(2, keepdim=True)
    scales = ((groups.amax(2, keepdim=True) - lowest) / (2**bits - 1)).half()
    zeros = (-lowest / scales).round()
    codes = ((groups / scales).round() + zeros).clamp(0, 2**bits - 1)
    return ((codes - zeros) * scales).flatten(1).half(), scales[..., 0], zeros[..., 0].half()


def write_gguf(path, llama_cpp, model_type, overrides):
    """Returns the model, and the tokens of the text."""
    with TemporaryDirectory() as folder:
        model = tiny_model(model_type, vocab_size=300, eos_token_id=2, **overrides)
        model.save_pretrained(folder)
        tokens = write_tokenizer(folder, model_type)
        Path(folder, "chat_template.jinja").write_text(CHAT_TEMPLATE)
        arguments = ["", folder, "--outfile", str(path), "--outtype", "f16", "--model-name", model_type]
        # It knows tokenizers only by the hashes of published ones.
        with (
            patch("sys.argv", arguments),
            patch("conversion.base.TextModel.get_vocab_base_pre", lambda *_: "gpt-2"),
        ):
            runpy.run_path(f"{llama_cpp}/convert_hf_to_gguf.py", run_name="__main__")
    return model, tokens


def write_tokenizer(folder, model_type):
    controls = ["<unk>", "<s>", "<|endoftext|>", "<|turn|>"]
    if model_type not in ("mistral", "gemma3_text"):
        trained = ByteLevelBPETokenizer()
        trained.train_from_iterator([TEXT] * 2, vocab_size=300, special_tokens=controls)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token=controls[2])
        tokenizer.save_pretrained(folder)
        return trained.encode(TEXT).ids
    Path(folder, "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT.partition(",")[0]]),
        model_prefix=f"{folder}/tokenizer",
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        control_symbols=controls[3:],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=model_type == "mistral",
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(f"{folder}/tokenizer.model").encode(TEXT)


def write_k_quants(llama_cpp, quantize):
    """One file, with another type for each matrix. These types need rows of 256."""
    shape = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 16, "num_hidden_layers": 1}
    with TemporaryDirectory() as folder:
        write_gguf(source := f"{folder}/source.gguf", llama_cpp, "qwen3", shape | {"initializer_range": 0.07})
        types = [part for pair in GGUF_TYPES.items() for part in ("--tensor-type", "=".join(pair))]
        types += ["--token-embedding-type", "q4_k", "--tensor-type", "ffn_up=q2_k"]
        subprocess.run([quantize, *types, source, SAMPLES / "k_quants.gguf", "Q4_K_S"], check=True)


def main(llama_cpp, quantize):
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    for package in ("awq", "auto_gptq"):  # their own imports need an older transformers
        sys.modules[package] = module_from_spec(find_spec(package))
    sys.modules["awq.modules.triton.gemm"] = None  # it needs a GPU
    shutil.rmtree(SAMPLES, ignore_errors=True)
    SAMPLES.mkdir()
    models = {
        name: write(name, *arguments, **options)
        for write, name, arguments, options in [
            (write_compressed_tensors, "fp8", ["FP8_DYNAMIC"], {}),
            (write_compressed_tensors, "fp8_block", ["FP8_BLOCK"], {"block_structure": [32, 32]}),
            (write_compressed_tensors, "w8a8", ["W8A8"], {}),
            (write_compressed_tensors, "w4a16", ["W4A16"], {"group_size": GROUP}),
            (write_compressed_tensors, "w4a16_asymmetric", ["W4A16_ASYM"], {"group_size": GROUP}),
            (write_packed, "awq", [pack_awq], {"quant_method": "awq", "bits": 4, "version": "gemm"}),
            (write_packed, "gptq", [pack_gptq], {"quant_method": "gptq", "bits": 4, "desc_act": True}),
            (write_packed, "gptq_8_bits", [pack_gptq], {"quant_method": "gptq", "bits": 8}),
        ]
    }
    expected = {}
    for model_type, overrides in GGUF_MODELS.items():
        name = f"{model_type}.gguf"
        models[name], tokens = write_gguf(SAMPLES / name, llama_cpp, model_type, overrides)
        expected[f"{name} tokens"] = torch.tensor(tokens)
    write_k_quants(llama_cpp, quantize)
    expected |= {name: last_logits(model) for name, model in models.items()}
    save_file(expected, SAMPLES / "expected.safetensors")


if __name__ == "__main__":
    with torch.no_grad():
        main(*sys.argv[1:])
