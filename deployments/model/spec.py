"""A model's entry in the config, completed from the model's own files."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

import transformers  # its Auto classes load torch when they are first named, which the ingress never does

from deployments.config import ModelConfig, SamplingDefaults
from replicas.images.processor import can_see
from replicas.model.architectures.context import longest_context
from replicas.model.checkpoints.files import model_folder

# Many models allow far more, but every replica must have KV memory for one sequence of this length.
_DEFAULT_CONTEXT_CAP = 16_384

ModelIdentity = tuple[str, int]
"""What a prompt was made for: the model's id and its context."""


@dataclass(frozen=True)
class ModelSpec:
    config: ModelConfig
    context: int
    """The most tokens in a prompt and its answer together."""
    vocabulary_size: int
    tokenizer_class: type[transformers.PreTrainedTokenizerBase]
    """What `AutoTokenizer` chose. With it, the ingress starts without torch."""
    sampling: dict[str, float] = field(default_factory=dict)
    """Defaults for a request's fields."""
    takes_images: bool = False

    @property
    def identity(self) -> ModelIdentity:
        return self.config.id, self.context


def read_model_spec(config: ModelConfig) -> ModelSpec:
    folder = model_folder(config.id)
    if not Path(folder, "config.json").exists():
        raise ValueError(
            f"{config.id} has no config.json. If it holds GGUF files, name one, or a type as in ID:Q4_K_M."
        )
    model = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    longest = longest_context(model)
    if longest and config.max_model_len and config.max_model_len > longest:
        raise ValueError(
            f"`max_model_len` is {config.max_model_len}, but {config.id} allows at most {longest}."
        )
    context = config.max_model_len or min(longest or _DEFAULT_CONTEXT_CAP, _DEFAULT_CONTEXT_CAP)
    sampling = _own_sampling(Path(folder, "generation_config.json")) | config.sampling.model_dump(
        exclude_none=True
    )
    tokenizer_class = type(transformers.AutoTokenizer.from_pretrained(folder))
    return ModelSpec(
        config,
        context,
        model.vocab_size,
        tokenizer_class,
        sampling,
        config.max_images > 0 and can_see(folder),
    )


def _own_sampling(file: Path) -> dict[str, float]:
    """Read as plain JSON, since transformers would fill in defaults of its own, such as a top-k of 50."""
    try:
        declared = json.loads(file.read_bytes()) if file.exists() else {}
        own = {name: declared.get(name) for name in SamplingDefaults.model_fields}
        own |= {"temperature": 0} if declared.get("do_sample") is False else {}
        return SamplingDefaults(**own).model_dump(exclude_none=True)
    except ValueError as error:
        logging.getLogger("ray.serve").warning("The sampling defaults in %s are not used: %s", file, error)
        return {}
