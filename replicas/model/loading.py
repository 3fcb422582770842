"""From a checkpoint to a decoder, in the precision that its back end wants."""

from collections.abc import Callable
from dataclasses import dataclass

from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from replicas.model.architectures.fused import FusedDecoder, can_fuse
from replicas.model.architectures.general import ATTENTION_NAME, GeneralDecoder
from replicas.model.architectures.support import check_config, probe_attention
from replicas.model.backends.interface import Backend, Decoder
from replicas.model.caches.paged import AttentionSpec
from replicas.settings import DType, EngineSettings

ReadCheckpoint = Callable[[str, DType], PreTrainedModel]
"""From a model's id and a dtype. A benchmark passes one that makes up the weights."""


@dataclass(frozen=True)
class LoadedModel:
    config: PreTrainedConfig
    decoder: Decoder
    attention: list[AttentionSpec]


def read_checkpoint(model_id: str, dtype: DType) -> PreTrainedModel:
    model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(
        model_id, dtype=dtype, attn_implementation=ATTENTION_NAME
    )
    return model


def load_model(settings: EngineSettings, backend: Backend, read: ReadCheckpoint) -> LoadedModel:
    config = AutoConfig.from_pretrained(settings.model_id)
    check_config(config, settings.max_model_len)
    model = read(settings.model_id, backend.precision.read_as)
    model.to(backend.device)
    if "fusion" in settings.optimisations and backend.can_fuse and can_fuse(config):
        attention = probe_attention(model)  # while the model is whole
        return LoadedModel(config, FusedDecoder(model, backend.precision, settings.max_model_len), attention)
    return LoadedModel(config, GeneralDecoder(model, backend.precision), probe_attention(model))
