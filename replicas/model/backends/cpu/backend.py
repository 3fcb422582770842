"""Runs a decoder on the CPU. A call returns when the logits are computed."""

import time
from collections.abc import Callable
from functools import partial

import joblib  # type: ignore[import-untyped]
import numba
import numpy as np
import torch

from replicas.adapters.kernels import LoraKernels, LoraSlice
from replicas.model.backends.cpu import kernels
from replicas.model.backends.cpu.adapters import CpuLoraKernels
from replicas.model.backends.cpu.attention import CacheLayer, store
from replicas.model.backends.cpu.linear import float16_linear, quantised_linear
from replicas.model.backends.cpu.sampling import CpuSampling
from replicas.model.backends.interface import Decoder, Forward, Rope
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import Recurrence, RecurrentCache, Scan, plan_scan
from replicas.model.precision import Precision, dense_linear
from replicas.sampling.kernels import SamplingKernels
from replicas.scheduling.batch import Batch
from replicas.settings import QUANTIZED_BITS, EngineSettings

_CACHE_BYTES = 2 << 30
_PACKED_DTYPES = ("auto", "float16")
"""With these settings, weights are stored in 16 bits and activations are float32."""


class CpuBackend:
    device = torch.device("cpu")
    has_grouped_matmul = False
    memory_bound_tokens = 7
    is_asynchronous = False
    encodes_images_in_pieces = True
    long_prompt_tokens: int | None = 128
    sampling: SamplingKernels = CpuSampling()

    def __init__(self, settings: EngineSettings) -> None:
        # Ray sets OMP_NUM_THREADS=1. joblib's count respects CPU affinity and a container's quota.
        threads = settings.threads or joblib.cpu_count()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(threads)
        self.precision = _precision(settings)
        self.weight_dtype = torch.float16 if settings.dtype in _PACKED_DTYPES else self.precision.activations
        self._adapter_dtype = torch.float32 if settings.dtype == "float32" else torch.float16
        self.can_fuse = self.precision.activations == torch.float32

    def default_cache_bytes(self, max_sequence_bytes: int, run_largest_step: Callable[[], None]) -> int:
        return max(_CACHE_BYTES, max_sequence_bytes)

    def lora_kernels(self, parts: list[LoraSlice]) -> LoraKernels:
        self._lora = CpuLoraKernels(parts, self._adapter_dtype)
        return self._lora

    def begin_step(self) -> "CpuStep":
        return CpuStep()

    def bind(self, decoder: Decoder, cache: PagedKVCache, states: RecurrentCache) -> Forward:
        pairs = zip(cache.specs, cache.layers, strict=True)
        layers = [CacheLayer(spec, layer, cache.table.pages_for(spec)) for spec, layer in pairs]

        def forward(batch: Batch) -> torch.Tensor:
            page_starts, owners = cache.table.starts(batch), self._lora.adapter_indices_in(batch)
            return decoder(_CpuKernels(batch, page_starts, owners, layers, states))

        return forward

    def with_graphs(self, forward: Forward, vocabulary_size: int, is_single_rank: bool) -> Forward:
        return forward


class CpuStep:
    def __init__(self) -> None:
        self._began = time.perf_counter()

    def end_forward(self) -> None:
        self._forward_s = time.perf_counter() - self._began

    def download(self, records: torch.Tensor) -> None:
        self._records = records.numpy()

    def wait(self) -> tuple[np.ndarray, float]:
        return self._records, self._forward_s


def _precision(settings: EngineSettings) -> Precision:
    bits = QUANTIZED_BITS.get(settings.quantization)
    if settings.dtype in _PACKED_DTYPES:
        cache = torch.float16 if bits else torch.float32
        return Precision(CpuBackend.device, torch.float32, cache, bits, float16_linear, quantised_linear)
    dtype = getattr(torch, settings.dtype)
    return Precision(CpuBackend.device, dtype, dtype, bits, partial(dense_linear, dtype), quantised_linear)


class _CpuKernels:
    min_scan_chunk = 1

    def __init__(
        self,
        batch: Batch,
        page_starts: np.ndarray,
        adapter_indices: torch.Tensor | None,
        layers: list[CacheLayer],
        states: RecurrentCache,
    ) -> None:
        self.token_ids = torch.from_numpy(batch.token_ids)
        self.rope_positions = torch.from_numpy(batch.rope_positions)
        self.images = batch.images
        self.logit_rows = torch.from_numpy(batch.logit_rows)
        self.long_rope = torch.from_numpy(batch.long_rope)
        self.adapter_indices = adapter_indices
        self._batch = batch
        self._page_starts = page_starts
        self._layers = layers
        if states.layers:
            rounds, tables = plan_scan(batch)
            self._scan = Scan(rounds, torch.from_numpy(tables), states)

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        cache = self._layers[layer]
        heads = keys if cache.spec.is_latent else torch.cat((keys, values), dim=1)
        store(_floats(heads), cache.spec.kv_heads, self._slots(layer), cache.pages)

    def attend(self, layer: int, queries: torch.Tensor, sinks: torch.Tensor | None = None) -> torch.Tensor:
        out = self._layers[layer].attend(
            _floats(queries), self._batch, self._page_starts, None if sinks is None else _floats(sinks)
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

    def _slots(self, layer: int) -> np.ndarray:
        return self._batch.window_slots if self._layers[layer].spec.window else self._batch.slots


def _floats(tensor: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.float().numpy())
