"""Puts a model, its KV cache and a back end together, and turns batches into logits."""

import torch

from replicas.model.architectures.fused import FusedDecoder
from replicas.model.backends.cuda.gpu import find_gpu
from replicas.model.backends.interface import Backend
from replicas.model.caches.layout import CacheLayout
from replicas.model.caches.paged import PagedKVCache
from replicas.model.caches.recurrent import RecurrentCache
from replicas.model.checkpoints.reading import read_checkpoint
from replicas.model.checkpoints.schemes import scheme_of
from replicas.model.device import describe_weights, require_given_gpu
from replicas.model.loading import ReadCheckpoint, load_model
from replicas.parallel.lockstep import Announcer, announced
from replicas.parallel.ranks import JoinedRanks
from replicas.scheduling.batch import Batch
from replicas.scheduling.pages import PagePool
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings


class ModelRunner:
    def __init__(
        self,
        settings: EngineSettings,
        read: ReadCheckpoint = read_checkpoint,
        ranks: JoinedRanks | None = None,
    ) -> None:
        """Each of `ranks`, once they have met, has one. The first is called, and the rest `follow`."""
        self.backend = backend = _choose_backend(settings)
        model = load_model(settings, backend, read, ranks)
        self.adapted, self.vision = model.adapted, model.vision
        self.weights = describe_weights(backend.precision, scheme_of(model.config), settings.dtype)
        dtype, needs = backend.precision.cache, model.needs
        self._layout = layout = CacheLayout(needs, settings, dtype)
        is_fused = isinstance(model.decoder, FusedDecoder)
        budget = settings.kv_cache_bytes or backend.default_cache_bytes(
            model.config, is_fused, layout.one_sequence
        )
        self.sizes = sizes = layout.sizes_within(ranks.least(budget) if ranks else budget)
        self.cache = PagedKVCache(needs.attention, sizes.pages, sizes.window_pages, dtype, backend.device)
        self.states = RecurrentCache(needs.states, sizes.snapshots, backend.device)
        with torch.inference_mode():
            self._forward = backend.bind(model.decoder, self.cache, self.states, is_alone=not ranks)
        self._announcer: Announcer | None = None
        # Kernels are compiled on first use, which should not fall to a request.
        self.run(Batch.of([Span(Sequence([0], pages=[0]), start=0, token_ids=(0,), logits=1)]))
        if ranks and not ranks.rank:
            self._announcer = Announcer(ranks)

    def new_pool(self) -> PagePool:
        """One that takes the whole cache for empty."""
        return self._layout.new_pool(self.sizes)

    @torch.inference_mode()
    def run(self, batch: Batch) -> torch.Tensor:
        """Float32 logits for `batch.logit_rows`. A GPU may still be at work. They last until the next run."""
        if self._announcer:
            self._announcer.announce(batch)
        self.adapted.begin_step(batch)
        return self._forward(batch).float()

    def follow(self, ranks: JoinedRanks) -> None:
        """Runs the first rank's steps, until that is gone."""
        for batch in announced(ranks):
            self.run(batch)

    def run_if_it_fits(self, batch: Batch) -> torch.Tensor | None:
        """None if memory ran out. Feeding the same tokens again does no harm."""
        if self._announcer:  # the other ranks would be left in the middle of the step
            return self.run(batch)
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
