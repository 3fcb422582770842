"""Refuses a checkpoint with tensors that its model has no place for, unless they cannot change a logit."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from replicas.errors import EngineStartError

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


def refuse_unread(
    model_id: str, names: Iterable[str], weights: Mapping[str, torch.Tensor], config: Any, with_vision: bool
) -> None:
    """Refuses tensors that the model has no place for, unless they cannot change a logit.

    `names` are transformers' unexpected keys, less those that the model's class ignores.
    """
    harmless = [*_HARMLESS, *_layers_for_later_tokens(config), *([] if with_vision else [_VISION])]
    is_harmless = re.compile("|".join(harmless)).search
    if unread := sorted(name for name in names if not (is_harmless(name) or _adds_nothing(name, weights))):
        raise EngineStartError(
            f"The checkpoint in {model_id} has {len(unread)} tensors that a {config.model_type} model has no "
            f"place for, such as {', '.join(unread[:3])}. Without them it would be another model."
        )


def _layers_for_later_tokens(config: Any) -> list[str]:
    """Patterns for multi-token prediction layers, which DeepSeek and GLM number after the decoder's."""
    text = config.get_text_config()
    count = getattr(text, "num_nextn_predict_layers", None) or getattr(text, "num_mtp_layers", None) or 0
    return [rf"(^|\.)layers\.{text.num_hidden_layers + index}\." for index in range(count)]


def _adds_nothing(name: str, weights: Mapping[str, torch.Tensor]) -> bool:
    """Whether this is a bias of zeros, which AutoGPTQ gives to every linear layer that had none."""
    if not name.endswith(".bias"):
        return False
    # transformers may have renamed the parent modules. Then check every layer with the same last name.
    ending = "." + ".".join(name.split(".")[-2:])
    stored = [name] if name in weights else [each for each in weights if each.endswith(ending)]
    return bool(stored) and not any(weights[each].any() for each in stored)
