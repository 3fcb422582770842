"""Runs a decoder on the CPU. A call returns when the logits are computed."""

from functools import cached_property, partial

import joblib  # type: ignore[import-untyped]
import numba
import numpy as np
import torch
from transformers import PreTrainedConfig

from replicas.adapters.products import Part, Products
from replicas.model.backends.cpu import kernels
from replicas.model.backends.cpu.adapters import RowProducts
from replicas.model.backends.cpu.attention import CacheLayer, store
from replicas.model.backends.interface import Decoder, Forward, Rope
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache, Scan
from replicas.model.linear.dense import dense_linear
from replicas.model.linear.precision import Precision
from replicas.model.linear.tiled import float16_linear, quantised_linear
from replicas.scheduling.batch import Batch
from replicas.settings import QUANTIZED_BITS, EngineSettings

_CACHE_BYTES = 2 << 30


class CpuBackend:
    device = torch.device("cpu")
    has_grouped_matmul = False
    memory_bound_tokens = 7

    def __init__(self, settings: EngineSettings) -> None:
        # Ray sets OMP_NUM_THREADS=1. joblib's count respects CPU affinity and a container's quota.
        threads = settings.threads or joblib.cpu_count()
        numba.set_num_threads(min(threads, numba.get_num_threads()))
        torch.set_num_threads(threads)
        self.precision = _precision(settings)
        self._adapter_dtype = torch.float32 if settings.dtype == "float32" else torch.float16
        self.can_fuse = self.precision.activations == torch.float32

    def default_cache_bytes(self, config: PreTrainedConfig, is_fused: bool, one_sequence: int) -> int:
        return max(_CACHE_BYTES, one_sequence)

    def adapter_products(self, parts: list[Part]) -> Products:
        return RowProducts(parts, self._adapter_dtype)

    def begin_step(self) -> None:
        return None

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache, is_alone: bool) -> Forward:
        layers = list(map(CacheLayer, cache.specs, cache.layers))
        return lambda batch: decoder(_CpuKernels(batch, layers, states))


def _precision(settings: EngineSettings) -> Precision:
    is_auto = settings.quantization == settings.dtype == "auto"
    bits = QUANTIZED_BITS.get("int8" if is_auto else settings.quantization)
    if settings.dtype in ("auto", "float16"):
        cache = torch.float16 if bits else torch.float32
        return Precision(CpuBackend.device, torch.float32, cache, bits, float16_linear, quantised_linear)
    dtype = getattr(torch, settings.dtype)
    return Precision(CpuBackend.device, dtype, dtype, bits, partial(dense_linear, dtype), quantised_linear)


class _CpuKernels:
    def __init__(self, batch: Batch, layers: list[CacheLayer], states: RecurrentCache) -> None:
        self.token_ids = torch.from_numpy(batch.token_ids)
        self.rope_positions = torch.from_numpy(batch.rope_positions)
        self.images = batch.images
        self.logit_rows = torch.from_numpy(batch.logit_rows)
        self.long_rope = torch.from_numpy(batch.long_rope)
        self._batch = batch
        self._states = states
        self._layers = layers

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        cache = self._layers[layer]
        heads = keys if cache.spec.is_latent else torch.cat((keys, values), dim=1)
        store(_floats(heads), cache.spec.kv_heads, self._slots(layer), cache.pages)

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        out = self._layers[layer].attend(
            _floats(queries), self._batch, None if sinks is None else _floats(sinks)
        )
        return torch.from_numpy(out).type_as(queries)

    def scan(self, layer: int, recurrence: Recurrence, *inputs: torch.Tensor) -> torch.Tensor:
        return self._scan(layer, recurrence, *inputs)

    def rope_and_store(self, layer: int, qkv: torch.Tensor, rope: Rope) -> torch.Tensor:
        spec, batch, pages = self._layers[layer].spec, self._batch, self._layers[layer].pages
        by_head = qkv.numpy().reshape(len(batch.slots), -1, spec.head_size)
        if rope.head_norms:
            query_norm, key_norm = (weight.numpy() for weight in rope.head_norms)
            kernels.norm_heads(by_head, 0, spec.heads, query_norm, rope.epsilon)
            kernels.norm_heads(by_head, spec.heads, spec.heads + spec.kv_heads, key_norm, rope.epsilon)
        queries = kernels.rope_and_store(
            by_head, batch.positions, self._slots(layer), rope.angles.numpy(), pages
        )
        return torch.from_numpy(queries)

    def add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        kernels.add_and_norm(residual.numpy(), update.numpy(), weight.numpy(), epsilon)
        return update

    def silu_and_mul(self, gate_up: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(kernels.silu_and_mul(gate_up.numpy()))

    @cached_property
    def _scan(self) -> Scan:
        return Scan(self._batch, self._states)

    def _slots(self, layer: int) -> np.ndarray:
        return self._batch.window_slots if self._layers[layer].spec.window else self._batch.slots


def _floats(tensor: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.float().numpy())
