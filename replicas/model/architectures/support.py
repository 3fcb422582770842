"""Refuses, by name, a model that needs something the engine lacks, rather than serve wrong logits."""

from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig, PreTrainedModel

from replicas.errors import EngineStartError
from replicas.model.caches.paged import AttentionSpec

_LAYER_TYPES = {"full_attention", "sliding_attention"}
# What a layer may pass to its attention function that would change the result.
_ATTENTION_EXTRAS = {
    "softcap": "attention soft-capping",
    "s_aux": "attention sinks",
    "sinks": "attention sinks",
    "position_bias": "attention biases",
    "attention_mask": "attention masks of its own",
    "indices": "sparse attention",
    "block_indices": "sparse attention",
}


def check_config(config: PreTrainedConfig, max_model_len: int) -> None:
    """Makes the checks that need no weights."""
    if needs := list(_unmet_needs(config, max_model_len)):
        _refuse(config, "; ".join(needs))
    context = getattr(config.get_text_config(), "max_position_embeddings", max_model_len)
    if max_model_len > context:
        raise EngineStartError(
            f"max_model_len is {max_model_len}, but the context of {config.name_or_path} is {context} tokens."
        )


def probe_attention(model: PreTrainedModel) -> list[AttentionSpec]:
    """Feeds one token to see what each layer asks of attention."""
    specs: list[AttentionSpec] = []
    windows = _windows(model.config)

    def observe(
        module: torch.nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **extras: Any
    ) -> torch.Tensor:
        for name, need in _ATTENTION_EXTRAS.items():
            if extras.get(name) is not None:
                _refuse(model.config, need)
        if not getattr(module, "is_causal", True):
            _refuse(model.config, "bidirectional attention")
        if getattr(module, "layer_idx", None) != len(specs) or len(specs) == len(windows):
            _refuse(model.config, "layers that do not attend exactly once")
        _, kv_heads, _, size = key.shape
        if value.shape != key.shape or any((s.kv_heads, s.head_size) != (kv_heads, size) for s in specs):
            _refuse(model.config, "keys and values of several shapes")
        scale = float(extras.get("scaling") or size**-0.5)
        specs.append(AttentionSpec(query.shape[1], kv_heads, size, scale, windows[len(specs)]))
        return query.transpose(1, 2)

    with torch.inference_mode():
        model(torch.zeros(1, 1, dtype=torch.long, device=model.device), use_cache=False, attend=observe)
    if len(specs) < len(windows):
        _refuse(model.config, "layers that do not attend exactly once")
    return specs


def _windows(config: PreTrainedConfig) -> list[int | None]:
    config = config.get_text_config()
    window = getattr(config, "sliding_window", None) or None
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [window if kind == "sliding_attention" else None for kind in kinds]


def _unmet_needs(config: PreTrainedConfig, max_model_len: int) -> Iterator[str]:
    text_config = config.get_text_config()
    model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if config.is_encoder_decoder:
        yield "an encoder-decoder architecture"
    elif model_class is None:
        yield "an architecture that is not a causal language model"
    elif not model_class.is_backend_compatible():
        yield "attention that bypasses transformers' AttentionInterface"
    if getattr(config, "quantization_config", None):
        yield "quantised weights"
    if others := set(getattr(text_config, "layer_types", None) or ()) - _LAYER_TYPES:
        yield f"state-space, hybrid or other special layers ({', '.join(sorted(others))})"
    for rope in _rope_settings(text_config):
        # Past this length the frequencies follow the longest sequence in the batch, and cached keys go stale.
        if rope["rope_type"] == "longrope":
            static_length = rope["original_max_position_embeddings"]
        elif "dynamic" in rope["rope_type"]:
            static_length = text_config.max_position_embeddings
        else:
            continue
        if max_model_len > static_length:
            yield f"dynamic RoPE scaling (a max_model_len of at most {static_length} avoids it)"


def _rope_settings(config: PreTrainedConfig) -> list[dict[str, Any]]:
    """A config holds one set of RoPE parameters, or one for each type of layer, or none."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [
        rope for rope in (parameters, *parameters.values()) if isinstance(rope, dict) and "rope_type" in rope
    ]


def _refuse(config: PreTrainedConfig, need: str) -> NoReturn:
    raise EngineStartError(
        f"{config.name_or_path} ({config.model_type}) needs what this engine does not support: {need}."
    )
