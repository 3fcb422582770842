"""Finds a checkpoint's transformers class, and separates its text model from its other towers."""

from copy import copy
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
)


def auto_class(config: PreTrainedConfig) -> Any:
    """None if the model does not generate text."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForImageTextToText if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING else None


def model_class(config: PreTrainedConfig, with_vision: bool) -> tuple[Any, PreTrainedConfig]:
    """The class that the auto class would choose, and the part of the config that it would pass on."""
    chosen: Any = (AutoModelForImageTextToText if with_vision else auto_class(config))._model_mapping[
        type(config)
    ]
    return chosen, config if isinstance(config, chosen.config_class) else config.get_text_config()


def drop_other_towers(model: Any, keep_vision: bool = False) -> None:
    embedding = model.get_input_embeddings()
    for parent in (model, model.base_model):
        for name, child in parent.named_children():
            is_kept = keep_vision and "audio" not in name
            if isinstance(child, PreTrainedModel) and embedding not in child.modules() and not is_kept:
                setattr(parent, name, None)


def split_off_vision(model: Any) -> Any:
    """Leaves only the text model in `model`. Returns a copy of its wrapper with the vision modules."""
    wrapper, text = model.base_model, model.get_decoder()
    vision = copy(wrapper)
    vision._modules = {name: child for name, child in wrapper.named_children() if child is not text}
    for name in vision._modules:
        setattr(wrapper, name, None)
    vision.config.vision_config._attn_implementation = "sdpa"
    return vision
