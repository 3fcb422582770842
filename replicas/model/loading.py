"""Loads a checkpoint into a decoder, in its back end's precision."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from grammar_cache.tokens.pretrained import read_config
from replicas.adapters.layers import LoraLayers
from replicas.images.processor import ImageProcessor
from replicas.model.architectures.fused import FusedDecoder, can_fuse
from replicas.model.architectures.general import GeneralDecoder
from replicas.model.architectures.linear_layers import LinearLayers
from replicas.model.architectures.sharding import shard
from replicas.model.architectures.support import check_support
from replicas.model.architectures.towers import split_off_vision
from replicas.model.backends.interface import Backend, Decoder
from replicas.model.caches.layout import CacheNeeds
from replicas.model.checkpoints.files import model_folder
from replicas.model.vision import VisionTower, with_bidirectional_images
from replicas.parallel.ranks import Ranks
from replicas.settings import EngineSettings

ReadCheckpoint = Callable[[str, torch.dtype, bool], PreTrainedModel]
"""(model id, dtype, with vision) -> model. A benchmark passes a function that makes up weights."""


@dataclass(frozen=True)
class LoadedModel:
    config: PreTrainedConfig
    decoder: Decoder
    needs: CacheNeeds
    adapted: LoraLayers
    vision: VisionTower | None


def load_model(
    settings: EngineSettings, backend: Backend, read: ReadCheckpoint, ranks: Ranks | None
) -> LoadedModel:
    """Checks support before `read` downloads the weights, so a refused model costs no download."""
    config = read_config(folder := model_folder(settings.model_id))
    needs = check_support(config, settings.max_model_len, ranks.count if ranks else 1)
    model = read(settings.model_id, backend.precision.activations, settings.takes_images)
    vision = None
    if settings.takes_images:
        attention = with_bidirectional_images(config, needs.attention)
        needs, tower = replace(needs, attention=attention), split_off_vision(model)
        if not (ranks and ranks.rank):
            is_seen_whole = any(spec.has_bidirectional_images for spec in attention)
            vision = VisionTower(tower, ImageProcessor(folder), backend, is_seen_whole)
    if ranks:
        shard(model, ranks)
    adapted = LoraLayers(backend.lora_kernels)
    layers = LinearLayers(model, backend.precision, adapted)
    decoder: Decoder
    if "fusion" in settings.optimisations and backend.can_fuse and can_fuse(config, needs):
        decoder = FusedDecoder(model, layers, settings.max_model_len)
    else:
        decoder = GeneralDecoder(model, backend, layers, needs, settings.max_model_len)
    return LoadedModel(config, decoder, needs, adapted, vision)
