"""Refuses a model with an unsupported feature, and names the feature, rather than serve wrong logits.

The check reads only the config, so it can run before any weights are downloaded.
"""

from collections.abc import Iterator
from copy import deepcopy
from math import gcd
from typing import NoReturn

from transformers import PreTrainedConfig

from replicas.errors import EngineStartError
from replicas.model.architectures.context import longest_context
from replicas.model.architectures.long_rope import short_rope_length
from replicas.model.architectures.probe import probe
from replicas.model.architectures.towers import auto_class
from replicas.model.architectures.unsupported import UnsupportedError
from replicas.model.caches.layout import CacheNeeds
from replicas.model.caches.paged import AttentionSpec
from replicas.model.checkpoints import schemes
from replicas.parallel.ranks import Ranks

_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention", "conv", "hybrid", "mlp", "moe"}


def check_support(config: PreTrainedConfig, max_model_len: int, tensor_parallel: int = 1) -> CacheNeeds:
    """Returns what one rank must cache."""
    if needs := list(_unsupported_features(config)):
        _refuse(config, "; ".join(needs))
    text_config = config.get_text_config()
    if max_model_len > (context := longest_context(text_config) or max_model_len):
        raise EngineStartError(
            f"max_model_len is {max_model_len}, but the context of {config.name_or_path} is {context} tokens."
        )
    try:
        attention, states = probe(deepcopy(config), max_model_len)
        if tensor_parallel > 1:
            _check_heads(config, attention, tensor_parallel)
            attention, states = probe(deepcopy(config), max_model_len, Ranks(tensor_parallel))
    except EngineStartError:
        raise
    except UnsupportedError as need:
        _refuse(config, str(need))
    except Exception as error:
        _refuse(config, f"a forward pass that cannot run on a packed batch ({error!r})")
    return CacheNeeds(attention, states, short_rope_length(text_config, max_model_len))


def _check_heads(config: PreTrainedConfig, attention: list[AttentionSpec], ranks: int) -> None:
    """The ranks must divide the KV heads. A latent cache is replicated, so there it is the query heads."""
    heads = gcd(*(spec.heads if spec.is_latent else spec.kv_heads for spec in attention))
    if heads % ranks:
        counts = ", ".join(str(count) for count in range(1, heads + 1) if not heads % count)
        raise EngineStartError(
            f"`tensor_parallel` is {ranks}, which does not divide the heads of {config.name_or_path}. "
            f"These do: {counts}."
        )


def _unsupported_features(config: PreTrainedConfig) -> Iterator[str]:
    text_config = config.get_text_config()
    if config.is_encoder_decoder:
        yield "an encoder-decoder architecture"
    elif not auto_class(config):
        yield "an architecture that is not a causal language model"
    yield from schemes.unsupported_features(schemes.scheme_of(config))
    if others := set(getattr(text_config, "layer_types", None) or ()) - _LAYER_TYPES:
        yield f"layers of the type {', '.join(sorted(others))}"
    rope_by_layer_type = (getattr(text_config, "rope_parameters", None) or {}).values()
    if any(isinstance(rope, dict) and rope.get("rope_type") == "longrope" for rope in rope_by_layer_type):
        yield "LongRoPE that differs by the type of layer"


def _refuse(config: PreTrainedConfig, need: str) -> NoReturn:
    raise EngineStartError(
        f"{config.name_or_path} ({config.model_type}) needs what this engine does not support: {need}."
    )
