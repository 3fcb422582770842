"""Loads a model in the form that runs fastest on this machine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import joblib  # type: ignore[import-untyped]
import torch
from torch.nn.functional import linear
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from replicas.model.attention import ATTENTION_NAME
from replicas.model.cuda.gpu import Gpu, find_gpu
from replicas.model.cuda.memory import room_for_cache
from replicas.model.fused import FusedDecoder, Linear, can_fuse
from replicas.model.packed_linear import PackedLinear, can_pack, pack_linear_layers
from replicas.model.support import attention_windows, check_config, probe_attention
from replicas.model.unfused_step import UnfusedStep
from replicas.scheduling.sequence import Span
from replicas.settings import DType, EngineSettings

Step = Callable[[list[Span]], torch.Tensor]
"""Feeds spans, and returns the rows of logits that they need, in order. The next step may overwrite them."""
ReadWeights = Callable[[str, DType], PreTrainedModel]
"""From a model's id and a dtype."""


@dataclass(frozen=True)
class LoadedModel:
    make_step: Callable[[torch.Tensor, list[int | None], int], Step]
    """From the KV cache, the windows and the page size. The cache is sized once the weights are in place."""
    windows: list[int | None]
    kv_heads: int
    head_size: int
    dtype: torch.dtype
    device: torch.device
    room_for_cache: int | None = None
    """In bytes, on a GPU."""


def load_model(settings: EngineSettings, read: ReadWeights) -> LoadedModel:
    config = AutoConfig.from_pretrained(settings.model_id)
    check_config(config, settings.max_model_len)
    fuse = "fusion" in settings.levers and can_fuse(config)
    if (gpu := find_gpu()) is None:
        return _load_for_cpu(settings, read, fuse)
    loaded = _load_for_gpu(gpu, settings, read, fuse)
    room = room_for_cache(gpu.free_bytes(), config, settings.max_step_tokens, fuse)
    return replace(loaded, room_for_cache=room)


def read_checkpoint(model_id: str, dtype: DType) -> PreTrainedModel:
    model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(
        model_id, dtype=dtype, attn_implementation=ATTENTION_NAME
    )
    return model


def _load_for_gpu(gpu: Gpu, settings: EngineSettings, read: ReadWeights, fuse: bool) -> LoadedModel:
    # Each device imports its own kernels, so that a CPU needs no Triton and a GPU no Numba.
    from replicas.model.cuda.gate import gate
    from replicas.model.cuda.step import CudaStep

    model = read(settings.model_id, gpu.default_dtype if settings.dtype == "auto" else settings.dtype)
    model.to(gpu.device)
    if not fuse:
        return _unfused(model)
    shape, dtype = (attention_windows(model.config), *probe_attention(model)), model.dtype
    decoder = FusedDecoder(model, settings.max_model_len, dtype, plain_linear, gate)
    return LoadedModel(partial(CudaStep, gpu, decoder, settings.max_step_tokens), *shape, dtype, gpu.device)


def _load_for_cpu(settings: EngineSettings, read: ReadWeights, fuse: bool) -> LoadedModel:
    from replicas.model.cpu_step import CpuStep

    # Ray sets OMP_NUM_THREADS=1. joblib's count respects CPU affinity and a container's quota.
    torch.set_num_threads(settings.threads or joblib.cpu_count())
    pack = settings.dtype in ("auto", "float16") and can_pack()
    # Packing starts from the weights as the checkpoint stores them.
    dtype = "auto" if pack else "float32" if settings.dtype == "auto" else settings.dtype
    model = read(settings.model_id, dtype)
    if fuse and dtype in ("auto", "float32"):
        shape = (attention_windows(model.config), *probe_attention(model))
        # The last weight to stay as it was read. A copy lets go of the whole memory-mapped checkpoint.
        embedding = model.get_input_embeddings().get_parameter("weight")
        embedding.data = embedding.data.clone()
        decoder = FusedDecoder(
            model, settings.max_model_len, torch.float32, _packed if pack else plain_linear
        )
        return LoadedModel(partial(CpuStep, decoder), *shape, torch.float32, model.device)
    if pack:
        pack_linear_layers(model)
        model.float()
    return _unfused(model)


def _unfused(model: PreTrainedModel) -> LoadedModel:
    windows = attention_windows(model.config)
    return LoadedModel(
        partial(UnfusedStep, model), windows, *probe_attention(model), model.dtype, model.device
    )


def _packed(weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    return PackedLinear(weight, bias).forward


def plain_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    return partial(linear, weight=weight, bias=bias)
