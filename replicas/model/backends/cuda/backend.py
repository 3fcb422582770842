"""Runs a decoder on a GPU. A call only queues the work, and returns while the logits are being computed."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch

from grammar_cache.tokens.pretrained import read_config
from replicas.adapters.kernels import LoraKernels, LoraSlice
from replicas.model.backends.cuda.adapters import CudaLoraKernels
from replicas.model.backends.cuda.forward import EagerForward
from replicas.model.backends.cuda.gpu import Gpu
from replicas.model.backends.cuda.graphs import GraphedForward
from replicas.model.backends.cuda.linear import quantised_linear
from replicas.model.backends.cuda.memory import kv_cache_budget
from replicas.model.backends.cuda.sampling import CudaSampling
from replicas.model.backends.interface import Decoder, DeviceStep, Forward
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import RecurrentCache
from replicas.model.checkpoints.files import model_folder
from replicas.model.precision import Precision, dense_linear
from replicas.sampling.kernels import SamplingKernels
from replicas.settings import QUANTIZED_BITS, DType, EngineSettings

# Prefixes of model types. Gemma 2, Gemma 3 and GLM-4 are unstable in float16, which ends at 65,504.
# Their successors avoid float16 too, since the bitmask would hide the damage.
_UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma4", "glm4")


class CudaBackend:
    can_fuse = True
    has_grouped_matmul = True
    memory_bound_tokens = 128
    is_asynchronous = True
    encodes_images_in_pieces = False
    long_prompt_tokens: int | None = None

    def __init__(self, gpu: Gpu, settings: EngineSettings) -> None:
        is_auto = settings.dtype == "auto"
        dtype = getattr(
            torch, _auto_dtype(gpu.default_dtype, settings.model_id) if is_auto else settings.dtype
        )
        layers = partial(dense_linear, dtype), partial(quantised_linear, gpu.capability, dtype)
        self.precision = Precision(
            gpu.device, dtype, dtype, QUANTIZED_BITS.get(settings.quantization), *layers
        )
        self.weight_dtype: torch.dtype = dtype
        self.device = gpu.device
        self.sampling: SamplingKernels = CudaSampling(gpu.device)
        self._gpu = gpu
        self._settings = settings

    def default_cache_bytes(self, max_sequence_bytes: int, run_largest_step: Callable[[], None]) -> int:
        step_bytes = self._gpu.peak_memory_of(run_largest_step)
        return kv_cache_budget(self._gpu.memory(), step_bytes, self._settings)

    def lora_kernels(self, parts: list[LoraSlice]) -> LoraKernels:
        self._lora = CudaLoraKernels(parts, self.precision.activations, self.device)
        return self._lora

    def begin_step(self) -> DeviceStep:
        return self._gpu.begin_step()

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        return EagerForward(decoder, cache, states, self._lora, self._gpu.processors)

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_single_rank: bool) -> Forward:
        return GraphedForward(
            self._gpu, self._settings, cast(EagerForward, forward), vocabulary_size, is_single_rank
        )


def _auto_dtype(preferred: DType, model_id: str) -> DType:
    """For `dtype: auto`. `preferred` is float16 where the GPU lacks bfloat16."""
    if preferred != "float16":
        return preferred
    model_type = read_config(model_folder(model_id)).get_text_config().model_type
    return "float32" if model_type.startswith(_UNSTABLE_IN_FLOAT16) else preferred
