"""Owns the model and its KV cache, and turns a step's spans into logits."""

from math import ceil, prod

import torch

from replicas.errors import EngineStartError
from replicas.model.loading import ReadWeights, load_model, read_checkpoint
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings

PAGE_SIZE = 16
_IDLE_TOKENS = {"cpu": 7, "cuda": 128}
_CPU_CACHE_BYTES = 2 << 30


class ModelRunner:
    def __init__(self, settings: EngineSettings, read: ReadWeights = read_checkpoint) -> None:
        model = load_model(settings, read)
        self.device = model.device
        self.idle_tokens = _IDLE_TOKENS[model.device.type]
        """How many tokens could be computed in the time that a step spends reading the weights."""
        layers, slot = len(model.windows), (2 * model.kv_heads, model.head_size)
        page_bytes = layers * PAGE_SIZE * prod(slot) * model.dtype.itemsize
        self.page_count = _cache_bytes(settings, page_bytes, model.room_for_cache) // page_bytes
        # Left uninitialised, so that on a CPU a page costs no memory until it is first written.
        self._cache = torch.empty(
            layers, self.page_count * PAGE_SIZE, *slot, dtype=model.dtype, device=model.device
        )
        self._step = model.make_step(self._cache, model.windows, PAGE_SIZE)
        # Kernels are compiled on first use, which should not fall to a request.
        self.run([Span(Sequence([0], pages=[0]), start=0, token_ids=(0,), logits=1)])

    @torch.inference_mode()
    def run(self, spans: list[Span]) -> torch.Tensor:
        """Feeds `spans`. Returns the rows of float32 logits that they need, in order.

        They last until the next run. A GPU may still be computing them.
        """
        return self._step(spans).float()

    def run_if_it_fits(self, spans: list[Span]) -> torch.Tensor | None:
        """None if memory ran out. Feeding the same spans again does no harm."""
        try:
            return self.run(spans)
        except (MemoryError, torch.OutOfMemoryError):
            return None
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # torch has no class for this on a CPU
                return None
            raise


def _cache_bytes(settings: EngineSettings, page_bytes: int, room: int | None) -> int:
    one_sequence = ceil(settings.max_model_len / PAGE_SIZE) * page_bytes
    if settings.kv_cache_bytes is not None:
        budget = settings.kv_cache_bytes
    elif room is not None:
        budget = room
    else:
        budget = max(_CPU_CACHE_BYTES, one_sequence)
    if budget < one_sequence:
        raise EngineStartError(
            f"A KV cache of {budget:,} bytes cannot hold one sequence of {settings.max_model_len} tokens, "
            f"which takes {one_sequence:,} bytes. Raise the KV budget or lower max_model_len."
        )
    return budget
