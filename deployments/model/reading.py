"""Reads a model's files into a `ModelSpec`.

Separate from `spec.py`, so that a replica imports no transformers.
"""

import json
import logging
from pathlib import Path
from typing import Any

from deployments.config import ModelConfig, SamplingDefaults
from deployments.dialect.template_files import read_templates
from deployments.model.spec import ModelSpec
from grammar_cache.tokens.pretrained import read_config, read_tokenizer
from replicas.images.processor import supports_images
from replicas.model.architectures.context import longest_context
from replicas.model.checkpoints.files import model_folder, pinned_model

# Many models allow far more, but every replica's KV cache must hold one sequence of this length.
_DEFAULT_CONTEXT_CAP = 16_384


def read_model_spec(config: ModelConfig) -> ModelSpec:
    folder = model_folder(source := pinned_model(config.id))
    if not Path(folder, "config.json").exists():
        raise ValueError(
            f"{config.id} has no config.json. If it holds GGUF files, name one, or a type as in ID:Q4_K_M."
        )
    model = read_config(folder).get_text_config()
    longest = longest_context(model)
    if longest and config.max_model_len and config.max_model_len > longest:
        raise ValueError(
            f"`max_model_len` is {config.max_model_len}, but {config.id} allows at most {longest}."
        )
    context = config.max_model_len or min(longest or _DEFAULT_CONTEXT_CAP, _DEFAULT_CONTEXT_CAP)
    sampling = _own_sampling(Path(folder, "generation_config.json")) | config.sampling.model_dump(
        exclude_none=True
    )
    read_tokenizer(folder)  # a broken tokenizer should fail the build, not each replica
    return ModelSpec(
        config,
        source,
        context,
        model.vocab_size,
        sampling,
        config.max_images > 0 and supports_images(folder),
    )


def read_chat_tokenizer(spec: ModelSpec) -> Any:
    tokenizer = read_tokenizer(folder := spec.folder())
    tokenizer.chat_template = spec.templates or read_templates(Path(folder), spec.takes_images)
    return tokenizer


def _own_sampling(file: Path) -> dict[str, float]:
    """The model's sampling defaults.

    Read as plain JSON, since transformers would add its own, such as top-k 50.
    """
    try:
        declared = json.loads(file.read_bytes()) if file.exists() else {}
        own = {name: declared.get(name) for name in SamplingDefaults.model_fields}
        own |= {"temperature": 0} if declared.get("do_sample") is False else {}
        return SamplingDefaults(**own).model_dump(exclude_none=True)
    except ValueError as error:
        logging.getLogger("ray.serve").warning("The sampling defaults in %s are not used: %s", file, error)
        return {}
