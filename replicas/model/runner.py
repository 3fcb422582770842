"""Puts a model, its KV cache and a back end together, and turns batches into logits."""

from math import ceil

import torch

from replicas.errors import EngineStartError
from replicas.model.architectures.fused import FusedDecoder
from replicas.model.backends.cuda.gpu import find_gpu
from replicas.model.backends.interface import Backend
from replicas.model.caches.paged import PagedKVCache, page_bytes
from replicas.model.device import require_given_gpu
from replicas.model.loading import LoadedModel, ReadCheckpoint, load_model, read_checkpoint
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings


class ModelRunner:
    def __init__(self, settings: EngineSettings, read: ReadCheckpoint = read_checkpoint) -> None:
        self.backend = backend = _choose_backend(settings)
        model = load_model(settings, backend, read)
        self.page_count = _page_count(settings, backend, model)
        self.cache = PagedKVCache(
            model.attention, self.page_count, backend.precision.activations, backend.device
        )
        with torch.inference_mode():
            self._forward = backend.bind(model.decoder, self.cache)
        # Kernels are compiled on first use, which should not fall to a request.
        self.run(Batch.of([Span(Sequence([0], pages=[0]), start=0, token_ids=(0,), logits=1)]))

    @torch.inference_mode()
    def run(self, batch: Batch) -> torch.Tensor:
        """Float32 logits for `batch.logit_rows`. A GPU may still be at work. They last until the next run."""
        return self._forward(batch).float()

    def run_if_it_fits(self, batch: Batch) -> torch.Tensor | None:
        """None if memory ran out. Feeding the same tokens again does no harm."""
        try:
            return self.run(batch)
        except (MemoryError, torch.OutOfMemoryError):
            return None
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # torch has no class for this on a CPU
                return None
            raise


def _choose_backend(settings: EngineSettings) -> Backend:
    require_given_gpu(settings.gpu_share)
    # Imported late, so that a CPU needs no Triton and a GPU no Numba.
    if gpu := find_gpu():
        from replicas.model.backends.cuda.backend import CudaBackend

        return CudaBackend(gpu, settings)
    from replicas.model.backends.cpu.backend import CpuBackend

    return CpuBackend(settings)


def _page_count(settings: EngineSettings, backend: Backend, model: LoadedModel) -> int:
    one_page = page_bytes(model.attention, backend.precision.activations)
    one_sequence = ceil(settings.max_model_len / PAGE_SIZE) * one_page
    is_fused = isinstance(model.decoder, FusedDecoder)
    budget = settings.kv_cache_bytes or backend.default_cache_bytes(model.config, is_fused, one_sequence)
    if budget < one_sequence:
        raise EngineStartError(
            f"A KV cache of {budget:,} bytes cannot hold one sequence of {settings.max_model_len} tokens, "
            f"which takes {one_sequence:,} bytes. Raise the KV budget or lower max_model_len."
        )
    return budget // one_page
