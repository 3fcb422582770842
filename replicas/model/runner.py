"""Owns the model and its KV cache, and turns a step's spans into logits."""

from math import ceil

import torch

from replicas.errors import EngineStartError
from replicas.model.attention import PagedAttention
from replicas.model.layout import lay_out
from replicas.model.loading import load_model
from replicas.model.support import attention_windows, probe_attention
from replicas.scheduling.sequence import Span
from replicas.settings import EngineSettings

PAGE_SIZE = 16
_CPU_CACHE_BYTES = 2 << 30
_CUDA_CACHE_SHARE = 0.8  # of the memory that the weights leave free; the rest is for activations


class ModelRunner:
    def __init__(self, settings: EngineSettings) -> None:
        self._model = load_model(settings)
        self._windows = attention_windows(self._model.config)
        kv_heads, head_size = probe_attention(self._model)
        layers, dtype, self._device = len(self._windows), self._model.dtype, self._model.device
        page_bytes = layers * PAGE_SIZE * 2 * kv_heads * head_size * dtype.itemsize
        self.page_count = _cache_bytes(settings, page_bytes, self._device) // page_bytes
        # Left uninitialised, so that on a CPU a page costs no memory until it is first written.
        self._cache = torch.empty(
            layers, self.page_count * PAGE_SIZE, 2 * kv_heads, head_size, dtype=dtype, device=self._device
        )

    @torch.inference_mode()
    def run(self, spans: list[Span]) -> torch.Tensor:
        """Feeds `spans`. Returns a row of float32 logits for each one that needs them, in order."""
        layout = lay_out(spans, PAGE_SIZE, self._device)
        output = self._model(
            input_ids=layout.token_ids[None],
            position_ids=layout.positions[None],
            logits_to_keep=layout.logit_rows,
            use_cache=False,
            attend=PagedAttention(self._cache, self._windows, layout),
        )
        logits: torch.Tensor = output.logits[0]
        return logits.float()


def _cache_bytes(settings: EngineSettings, page_bytes: int, device: torch.device) -> int:
    one_sequence = ceil(settings.max_model_len / PAGE_SIZE) * page_bytes
    if settings.kv_cache_bytes is not None:
        budget = settings.kv_cache_bytes
    elif device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        budget = int(free * _CUDA_CACHE_SHARE)
    else:
        budget = max(_CPU_CACHE_BYTES, one_sequence)
    if budget < one_sequence:
        raise EngineStartError(
            f"A KV cache of {budget:,} bytes cannot hold one sequence of {settings.max_model_len} tokens, "
            f"which takes {one_sequence:,} bytes. Raise the KV budget or lower max_model_len."
        )
    return budget
