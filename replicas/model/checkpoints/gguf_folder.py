"""Writes a GGUF file's metadata out as a model folder, with the usual config and tokenizer.

transformers can read a config from GGUF too, but leaves out RoPE's scaling, some head sizes and Granite.
"""

import json
from pathlib import Path
from typing import Any

import gguf
from tokenizers import normalizers, pre_tokenizers
from transformers import TokenizersBackend
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS

from replicas.errors import EngineStartError
from replicas.model.checkpoints.gguf_file import check_types

_MODEL_TYPES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "granite": "granite",
    "smollm3": "smollm3",
}
_FIELDS = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
_END_KEYS = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot", "eom")]
# A file names one end token. llama.cpp knows the others by their text.
_END_TOKENS = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"}
_GEMMA_27B_LAYERS = 62
# A file only names its pre-tokenizer, and transformers treats every unknown name as GPT-2's.
_SPLIT_AS_GPT_2 = {"default", "gpt-2", "phi-2", "mpt", "olmo"}
_SPLIT_AT_DIGITS = {"smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"}
_WHOLE_WORDS_FIRST = {"llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "tekken"}


def write_folder(path: Path, folder: Path) -> None:
    try:
        reader = gguf.GGUFReader(path)
    except (ValueError, IndexError) as error:
        raise EngineStartError(f"{path} is not a whole GGUF file: {error}") from None
    metadata = {name: field.contents() for name, field in reader.fields.items()}
    if metadata.get("split.count", 1) > 1:
        raise EngineStartError(
            f"{path} is one part of a GGUF file. Join the parts with `llama-gguf-split --merge`."
        )
    config = _config(metadata, {each.name: each for each in reader.tensors})
    check_types(reader)
    tokenizer = TokenizersBackend.from_pretrained(path.parent, gguf_file=path.name)
    if metadata["tokenizer.ggml.model"] == "gpt2":
        _split_as(metadata.get("tokenizer.ggml.pre", "default"), tokenizer.backend_tokenizer)
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def _split_as(name: str, tokenizer: Any) -> None:
    if name not in {*GGUF_PRE_TOKENIZER_SPLITS, *_SPLIT_AS_GPT_2, *_SPLIT_AT_DIGITS}:
        raise EngineStartError(
            f"GGUF files with the pre-tokenizer {name} are not supported. Use the model's safetensors."
        )
    if name in _SPLIT_AT_DIGITS:
        digits = pre_tokenizers.Digits(individual_digits=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, tokenizer.pre_tokenizer])
    if name == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.model.ignore_merges = name in _WHOLE_WORDS_FIRST


def _config(metadata: dict[str, Any], tensors: dict[str, gguf.ReaderTensor]) -> dict[str, Any]:
    architecture = metadata["general.architecture"]
    hparams = {name.removeprefix(f"{architecture}."): value for name, value in metadata.items()}
    if architecture not in _MODEL_TYPES or (hparams.get("expert_count") and architecture != "qwen3moe"):
        raise EngineStartError(
            f"GGUF files of {architecture}{' with experts' * (architecture in _MODEL_TYPES)} "
            f"are not supported, only those of {', '.join(_MODEL_TYPES)}. Use the model's safetensors."
        )
    config = {name: hparams[key] for key, name in _FIELDS.items() if key in hparams}
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    tokens: list[str] = metadata["tokenizer.ggml.tokens"]
    ends = {metadata[key] for key in _END_KEYS if key in metadata}
    config |= {
        "model_type": _MODEL_TYPES[architecture],
        "quantization_config": {"quant_method": "gguf"},
        "vocab_size": int(tensors["token_embd.weight"].shape[1]),
        "tie_word_embeddings": "output.weight" not in tensors,
        "attention_bias": "blk.0.attn_output.bias" in tensors,
        "mlp_bias": "blk.0.ffn_down.bias" in tensors,
        "rope_parameters": _rope(hparams, tensors),
        "bos_token_id": metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": sorted({*ends, *(i for i, token in enumerate(tokens) if token in _END_TOKENS)}),
        "pad_token_id": None,
    }
    if architecture == "qwen3moe":
        config["norm_topk_prob"] = True
    return config | _gemma(hparams, config) if architecture == "gemma3" else config


def _rope(hparams: dict[str, Any], tensors: dict[str, gguf.ReaderTensor]) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": hparams.get("rope.freq_base", 10_000.0)}
    if "rope_freqs.weight" in tensors:  # Llama 3's scaling, as a divisor for each frequency
        divisors = tensors["rope_freqs.weight"].data.tolist()
        factors = {"short_factor": divisors, "long_factor": divisors, "factor": 1.0, "attention_factor": 1.0}
        return (
            rope
            | factors
            | {"rope_type": "longrope", "original_max_position_embeddings": hparams["context_length"]}
        )
    match kind := hparams.get("rope.scaling.type", "none"):
        case "none":
            return rope
        case "linear":
            return rope | {"rope_type": kind, "factor": hparams["rope.scaling.factor"]}
        case "yarn":
            original = {"original_max_position_embeddings": hparams["rope.scaling.original_context_length"]}
            return rope | original | {"rope_type": kind, "factor": hparams["rope.scaling.factor"]}
    raise EngineStartError(f"GGUF files with {kind} scaling are not supported.")


def _gemma(hparams: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Gemma's settings that are not in the file, because llama.cpp hard-codes them."""
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS
    local_rope = {"rope_type": "default", "rope_theta": hparams.get("rope.freq_base_swa", 10_000.0)}
    window = hparams.get("attention.sliding_window")
    return {
        "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
        if is_27b
        else config["head_dim"],
        "rope_parameters": {"full_attention": config["rope_parameters"], "sliding_attention": local_rope},
        **(
            {"sliding_window": window}
            if window
            else {"layer_types": ["full_attention"] * hparams["block_count"]}
        ),
    }
