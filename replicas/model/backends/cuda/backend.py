"""Runs a decoder on a GPU. A call only queues the work, and returns while the logits are being computed."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch

from replicas.adapters.products import Part, Products
from replicas.model.backends.cuda.adapters import StackedProducts
from replicas.model.backends.cuda.forward import EagerForward
from replicas.model.backends.cuda.gpu import Gpu
from replicas.model.backends.cuda.graphs import GraphedForward
from replicas.model.backends.cuda.memory import room_for_cache
from replicas.model.backends.cuda.sampling import CudaSampling
from replicas.model.backends.interface import Decoder, DeviceStep, Forward, SamplingKernels
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import RecurrentCache
from replicas.model.device import dtype_on_gpu
from replicas.model.linear.cuda import quantised_linear
from replicas.model.linear.dense import dense_linear
from replicas.model.linear.precision import Precision
from replicas.settings import QUANTIZED_BITS, EngineSettings


class CudaBackend:
    can_fuse = True
    has_grouped_matmul = True
    memory_bound_tokens = 128
    is_asynchronous = True
    long_prompt_tokens: int | None = None

    def __init__(self, gpu: Gpu, settings: EngineSettings) -> None:
        is_auto = settings.dtype == "auto"
        dtype = getattr(
            torch, dtype_on_gpu(gpu.default_dtype, settings.model_id) if is_auto else settings.dtype
        )
        layers = partial(dense_linear, dtype), partial(quantised_linear, gpu.capability, dtype)
        self.precision = Precision(
            gpu.device, dtype, dtype, QUANTIZED_BITS.get(settings.quantization), *layers
        )
        self.device = gpu.device
        self.sampling: SamplingKernels = CudaSampling(gpu.device)
        self._gpu = gpu
        self._settings = settings

    def default_cache_bytes(self, one_sequence: int, run_largest_step: Callable[[], None]) -> int:
        step_bytes = self._gpu.peak_memory_of(run_largest_step)
        return room_for_cache(self._gpu.memory(), step_bytes, self._settings)

    def adapter_products(self, parts: list[Part]) -> Products:
        self._products = StackedProducts(parts, self.precision.activations, self.device)
        return self._products

    def begin_step(self) -> DeviceStep:
        return self._gpu.begin_step()

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        return EagerForward(decoder, cache, states, self._products, self._gpu.processors)

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_alone: bool) -> Forward:
        return GraphedForward(
            self._gpu, self._settings, cast(EagerForward, forward), vocabulary_size, is_alone
        )
