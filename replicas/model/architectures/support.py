"""Refuses, by name, a model that needs something the engine lacks, rather than serve wrong logits.

It reads only the config, so it can be asked before any weights are downloaded.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import NoReturn

from transformers import PreTrainedConfig

from replicas.errors import EngineStartError
from replicas.model.architectures.context import longest_context
from replicas.model.architectures.long_rope import short_rope_length
from replicas.model.architectures.probe import UnsupportedError, probe
from replicas.model.architectures.towers import auto_class
from replicas.model.caches.layout import CacheNeeds
from replicas.model.checkpoints import schemes

_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention", "conv", "hybrid", "mlp", "moe"}


def check_support(config: PreTrainedConfig, max_model_len: int) -> CacheNeeds:
    if needs := list(_unmet_needs(config)):
        _refuse(config, "; ".join(needs))
    text_config = config.get_text_config()
    if max_model_len > (context := longest_context(text_config) or max_model_len):
        raise EngineStartError(
            f"max_model_len is {max_model_len}, but the context of {config.name_or_path} is {context} tokens."
        )
    try:
        attention, states = probe(deepcopy(config), max_model_len)
    except UnsupportedError as need:
        _refuse(config, str(need))
    except Exception as error:
        _refuse(config, f"a forward pass that cannot run on a packed batch ({error!r})")
    return CacheNeeds(attention, states, short_rope_length(text_config, max_model_len))


def _unmet_needs(config: PreTrainedConfig) -> Iterator[str]:
    text_config = config.get_text_config()
    if config.is_encoder_decoder:
        yield "an encoder-decoder architecture"
    elif not auto_class(config):
        yield "an architecture that is not a causal language model"
    yield from schemes.unmet_needs(schemes.scheme_of(config))
    if others := set(getattr(text_config, "layer_types", None) or ()) - _LAYER_TYPES:
        yield f"layers of the type {', '.join(sorted(others))}"
    rope_by_layer_type = (getattr(text_config, "rope_parameters", None) or {}).values()
    if any(isinstance(rope, dict) and rope.get("rope_type") == "longrope" for rope in rope_by_layer_type):
        yield "LongRoPE that differs by the type of layer"


def _refuse(config: PreTrainedConfig, need: str) -> NoReturn:
    raise EngineStartError(
        f"{config.name_or_path} ({config.model_type}) needs what this engine does not support: {need}."
    )
