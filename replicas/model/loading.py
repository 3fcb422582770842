"""From a checkpoint to a decoder, in the precision that its back end wants."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel

from replicas.errors import EngineStartError
from replicas.model.architectures.fused import FusedDecoder, can_fuse
from replicas.model.architectures.general import GeneralDecoder
from replicas.model.architectures.mixing import ATTENTION_NAME
from replicas.model.architectures.support import check_support
from replicas.model.architectures.towers import auto_class, drop_other_towers
from replicas.model.backends.interface import Backend, Decoder
from replicas.model.caches.layout import CacheNeeds
from replicas.settings import DType, EngineSettings

ReadCheckpoint = Callable[[str, DType], PreTrainedModel]
"""From a model's id and a dtype. A benchmark passes one that makes up the weights."""


@dataclass(frozen=True)
class LoadedModel:
    config: PreTrainedConfig
    decoder: Decoder
    needs: CacheNeeds


def read_checkpoint(model_id: str, dtype: DType) -> PreTrainedModel:
    config = AutoConfig.from_pretrained(model_id)
    model, report = auto_class(config).from_pretrained(
        model_id, dtype=dtype, attn_implementation=ATTENTION_NAME, output_loading_info=True
    )
    drop_other_towers(model)
    # transformers only warns, and makes them up.
    if missing := sorted(model.state_dict().keys() & report["missing_keys"]):
        raise EngineStartError(
            f"The checkpoint in {model_id} lacks {len(missing)} weights, such as {missing[0]}."
        )
    return cast(PreTrainedModel, model)


def load_model(settings: EngineSettings, backend: Backend, read: ReadCheckpoint) -> LoadedModel:
    config = AutoConfig.from_pretrained(settings.model_id)
    needs = check_support(config, settings.max_model_len)
    model = read(settings.model_id, backend.precision.read_as)
    model.to(backend.device)
    if "fusion" in settings.optimisations and backend.can_fuse and can_fuse(config, needs):
        return LoadedModel(config, FusedDecoder(model, backend.precision, settings.max_model_len), needs)
    return LoadedModel(config, GeneralDecoder(model, backend, needs, settings.max_model_len), needs)
