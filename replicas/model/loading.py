"""From a checkpoint to a decoder, in the precision that its back end wants."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from replicas.model.architectures.fused import FusedDecoder, can_fuse
from replicas.model.architectures.general import GeneralDecoder
from replicas.model.architectures.support import check_support
from replicas.model.backends.interface import Backend, Decoder
from replicas.model.caches.layout import CacheNeeds
from replicas.settings import EngineSettings

ReadCheckpoint = Callable[[str, torch.dtype], PreTrainedModel]
"""From a model's id and a dtype. A benchmark passes one that makes up the weights."""


@dataclass(frozen=True)
class LoadedModel:
    config: PreTrainedConfig
    decoder: Decoder
    needs: CacheNeeds


def load_model(settings: EngineSettings, backend: Backend, read: ReadCheckpoint) -> LoadedModel:
    config = AutoConfig.from_pretrained(settings.model_id)
    needs = check_support(config, settings.max_model_len)
    model = read(settings.model_id, backend.precision.activations)
    if "fusion" in settings.optimisations and backend.can_fuse and can_fuse(config, needs):
        return LoadedModel(config, FusedDecoder(model, backend.precision, settings.max_model_len), needs)
    return LoadedModel(config, GeneralDecoder(model, backend, needs, settings.max_model_len), needs)
