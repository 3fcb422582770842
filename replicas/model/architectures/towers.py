"""A multimodal checkpoint is served for text alone."""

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
    """None if the model writes no text."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForImageTextToText if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING else None


def model_class(config: PreTrainedConfig) -> tuple[Any, PreTrainedConfig]:
    """What the auto class would choose, and the part of the config that it would pass on."""
    chosen = auto_class(config)._model_mapping[type(config)]
    return chosen, config if isinstance(config, chosen.config_class) else config.get_text_config()


def drop_other_towers(model: Any) -> None:
    embedding = model.get_input_embeddings()
    for parent in (model, model.base_model):
        for name, child in parent.named_children():
            if isinstance(child, PreTrainedModel) and embedding not in child.modules():
                setattr(parent, name, None)
