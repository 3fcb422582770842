"""Loads a model in the form that runs fastest on this machine."""

import joblib  # type: ignore[import-untyped]
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from replicas.model.attention import ATTENTION_NAME
from replicas.model.packed_linear import can_pack, pack_linear_layers
from replicas.model.support import check_config
from replicas.settings import DType, EngineSettings


def load_model(settings: EngineSettings) -> PreTrainedModel:
    check_config(AutoConfig.from_pretrained(settings.model_id), settings.max_model_len)
    if torch.cuda.is_available():
        return _load_for_cuda(settings.model_id, settings.dtype)
    return _load_for_cpu(settings.model_id, settings.dtype)


def _load_for_cuda(model_id: str, dtype: DType) -> PreTrainedModel:
    if dtype == "auto":
        dtype = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    model = _read(model_id, dtype)
    model.cuda()
    return model


def _load_for_cpu(model_id: str, dtype: DType) -> PreTrainedModel:
    # Ray sets OMP_NUM_THREADS=1. joblib's count respects CPU affinity and a container's quota.
    torch.set_num_threads(joblib.cpu_count())
    if dtype in ("auto", "float16") and can_pack():
        model = _read(model_id, "auto")  # as the checkpoint stores it
        pack_linear_layers(model)
        model.float()
        return model
    return _read(model_id, "float32" if dtype == "auto" else dtype)


def _read(model_id: str, dtype: DType) -> PreTrainedModel:
    model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(
        model_id, dtype=dtype, attn_implementation=ATTENTION_NAME
    )
    return model
