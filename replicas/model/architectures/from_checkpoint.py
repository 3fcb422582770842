"""Builds a transformers model from a checkpoint, leaving its matrices in their files."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from transformers import PreTrainedModel

from grammar_cache.tokens.pretrained import read_config
from replicas.errors import EngineStartError
from replicas.model.architectures.mixing import ATTENTION_NAME
from replicas.model.architectures.towers import drop_other_towers, model_class
from replicas.model.checkpoints import gguf_file, schemes
from replicas.model.checkpoints.files import GGUF_NAME, model_folder
from replicas.model.checkpoints.safetensors_files import SafetensorsFiles

# Patterns for unexpected tensors that cannot change a logit.
_HARMLESS = [
    # Recomputed from the config.
    r"(^|\.)(rotary_emb\.\w+|masked_bias|_extra_state)$",
    # Static scales for activations and the KV cache. We scale dynamically, and do not need them.
    r"\.((input|output|activation|q|k|v|kv|prob)_(scale|zero_point)|input_scale_ub)$",
    # Multi-token prediction heads and reward heads.
    r"(^|\.)(mtp(_\w+)?|v_head)\.",
    r"(^|\.)(audio_\w+|embed_audio)\.",
]
_VISION = r"(^|\.)(visual|vision_\w+|embed_vision|multi_modal_projector|mm_projector)\."


def read_checkpoint(model_id: str, dtype: torch.dtype, with_vision: bool = False) -> PreTrainedModel:
    folder = Path(model_folder(model_id, weights=True))
    config = read_config(str(folder))
    scheme = schemes.scheme_of(config)
    for each in (config, config.get_text_config()):  # or transformers would add its own quantised layers
        vars(each).pop("quantization_config", None)
    if scheme.get("quant_method") == "gguf":
        weights = gguf_file.stored_weights(folder / GGUF_NAME, config)
    else:
        weights = schemes.stored_weights(SafetensorsFiles(folder), scheme)
    architecture, config = model_class(config, with_vision)
    model, report = architecture.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        attn_implementation=ATTENTION_NAME,
        output_loading_info=True,
    )
    drop_other_towers(model, keep_vision=with_vision)
    # transformers only warns: it initialises missing weights at random, and drops unexpected ones.
    if missing := sorted(model.state_dict().keys() & report["missing_keys"]):
        raise EngineStartError(
            f"The checkpoint in {model_id} lacks {len(missing)} weights, such as {missing[0]}."
        )
    _refuse_unexpected(model_id, report["unexpected_keys"], weights, config, with_vision)
    return cast(PreTrainedModel, model.requires_grad_(False))


def _refuse_unexpected(
    model_id: str, names: Iterable[str], weights: Mapping[str, torch.Tensor], config: Any, with_vision: bool
) -> None:
    """Refuses tensors that the model has no place for, unless they cannot change a logit.

    `names` are transformers' unexpected keys, less those that the model's class ignores.
    """
    harmless = [*_HARMLESS, *_mtp_layers(config), *([] if with_vision else [_VISION])]
    is_harmless = re.compile("|".join(harmless)).search
    if unexpected := sorted(
        name for name in names if not (is_harmless(name) or _is_zero_bias(name, weights))
    ):
        raise EngineStartError(
            f"The checkpoint in {model_id} has {len(unexpected)} tensors that a {config.model_type} model "
            f"has no place for, such as {', '.join(unexpected[:3])}. Without them it would be another model."
        )


def _mtp_layers(config: Any) -> list[str]:
    """Patterns for multi-token prediction layers, which DeepSeek and GLM number after the decoder's."""
    text = config.get_text_config()
    count = getattr(text, "num_nextn_predict_layers", None) or getattr(text, "num_mtp_layers", None) or 0
    return [rf"(^|\.)layers\.{text.num_hidden_layers + index}\." for index in range(count)]


def _is_zero_bias(name: str, weights: Mapping[str, torch.Tensor]) -> bool:
    """Whether this is a bias of zeros, which AutoGPTQ gives to every linear layer that had none."""
    if not name.endswith(".bias"):
        return False
    # transformers may have renamed the parent modules. Then check every layer with the same last name.
    ending = "." + ".".join(name.split(".")[-2:])
    stored = [name] if name in weights else [each for each in weights if each.endswith(ending)]
    return bool(stored) and not any(weights[each].any() for each in stored)
