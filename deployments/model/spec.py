"""A model's entry in the config, completed from the model's own files."""

from dataclasses import dataclass

from transformers import AutoConfig

from deployments.config import ModelConfig
from deployments.model.files import model_folder

# Many models allow far more, but every replica must have KV memory for one sequence of this length.
_DEFAULT_CONTEXT_CAP = 16_384


@dataclass(frozen=True)
class ModelSpec:
    config: ModelConfig
    context: int
    """The most tokens in a prompt and its answer together."""
    vocabulary_size: int


def read_model_spec(config: ModelConfig) -> ModelSpec:
    model = AutoConfig.from_pretrained(model_folder(config.id)).get_text_config()
    longest = getattr(model, "max_position_embeddings", None)
    if longest and config.max_model_len and config.max_model_len > longest:
        raise ValueError(
            f"`max_model_len` is {config.max_model_len}, but {config.id} allows at most {longest}."
        )
    context = config.max_model_len or min(longest or _DEFAULT_CONTEXT_CAP, _DEFAULT_CONTEXT_CAP)
    return ModelSpec(config, context, model.vocab_size)
