"""Checks that a model can start, and downloads its weights, before the slow start of Ray."""

from collections.abc import Callable

import torch

from deployments.config import ModelConfig
from deployments.model.adapters import naming, read_adapter_specs
from deployments.model.reading import read_model_spec
from grammar_cache.tokens.pretrained import read_config
from replicas.adapters.files import find_adapter
from replicas.errors import EngineStartError, InputError
from replicas.model.architectures.support import check_support
from replicas.model.backends.selection import require_gpus
from replicas.model.caches.layout import CacheLayout
from replicas.model.checkpoints.files import has_weights, model_folder
from replicas.settings import EngineSettings


def prepare(config: ModelConfig, say: Callable[[str], None]) -> None:
    """Checks a model that will run on this machine. Raises `EngineStartError`."""
    require_gpus(config.num_gpus, config.tensor_parallel)
    try:
        spec = read_model_spec(config)
    except (OSError, ValueError) as error:  # transformers' messages run to paragraphs
        raise EngineStartError(str(error).strip().partition("\n")[0]) from None
    for name, adapter in read_adapter_specs(spec).items():
        if adapter.refusal:
            raise EngineStartError(naming(name, adapter.refusal))
        try:
            find_adapter(adapter.source)
        except InputError as error:
            raise EngineStartError(naming(name, error.message)) from None
    folder = spec.folder()
    # Probing the architecture takes seconds, so do it only before a download or for a size the user set.
    if config.kv_cache_bytes or config.tensor_parallel > 1 or not has_weights(folder):
        architecture = read_config(folder)
        architecture.name_or_path = config.id  # a refusal names it
        needs = check_support(architecture, spec.context, config.tensor_parallel)
        if config.kv_cache_bytes:
            settings = EngineSettings(
                folder, spec.context, **config.step_size(config.num_gpus or 0)._asdict()
            )
            CacheLayout(needs, settings, torch.float16).sizes_within(config.kv_cache_bytes)
    if config.starts_at_zero:
        return
    if folder != config.id and not has_weights(folder):
        say(f"Downloading {config.id}")
    if not has_weights(model_folder(spec.source, weights=True)):
        raise EngineStartError(
            f"{config.id} has no weights in safetensors or GGUF, on this disk or on the hub."
        )
