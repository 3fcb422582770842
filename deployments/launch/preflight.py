"""Finds what would stop a model from starting while that takes seconds, and fetches its weights."""

from collections.abc import Callable

import torch
import transformers

from deployments.config import ModelConfig
from deployments.model.spec import read_model_spec
from replicas.errors import EngineStartError
from replicas.model.architectures.support import check_support
from replicas.model.caches.layout import CacheLayout
from replicas.model.checkpoints.files import has_weights, model_folder
from replicas.model.device import require_given_gpu
from replicas.settings import EngineSettings


def prepare(config: ModelConfig, say: Callable[[str], None]) -> None:
    """For a model that is to run on this machine. It raises `EngineStartError`."""
    require_given_gpu(config.num_gpus or 0)
    try:
        spec = read_model_spec(config)
    except (OSError, ValueError) as error:  # transformers goes on for paragraphs
        raise EngineStartError(str(error).strip().partition("\n")[0]) from None
    folder = model_folder(config.id)
    # It takes seconds, which are well spent only before a download, or on a size that the user chose.
    if config.kv_cache_bytes or not has_weights(folder):
        needs = check_support(transformers.AutoConfig.from_pretrained(folder), spec.context)
        if config.kv_cache_bytes:
            settings = EngineSettings(
                folder, spec.context, **config.step_size(config.num_gpus or 0)._asdict()
            )
            CacheLayout(needs, settings, torch.float16).sizes_within(config.kv_cache_bytes)
    if config.rests_at_start:
        return
    if folder != config.id and not has_weights(folder):
        say(f"Downloading {config.id}")
    if not has_weights(model_folder(config.id, weights=True)):
        raise EngineStartError(
            f"{config.id} has no weights in safetensors or GGUF, on this disk or on the hub."
        )
