"""Puts a model, its KV cache, a sampler and a back end together, and turns batches into row records."""

import numpy as np
import torch

from replicas.model.architectures.from_checkpoint import read_checkpoint
from replicas.model.backends.interface import Backend, Forward, Kernels
from replicas.model.backends.selection import choose_backend
from replicas.model.caches.layout import CacheLayout, CacheSizes
from replicas.model.caches.paged import PagedKVCache, PageTable
from replicas.model.caches.recurrent import RecurrentCache
from replicas.model.checkpoints.schemes import Scheme, scheme_of
from replicas.model.loading import ReadCheckpoint, load_model
from replicas.model.warm_up import dummy_batch, dummy_sampling_rows, largest_batch
from replicas.parallel.broadcast import BatchBroadcaster, received_batches
from replicas.parallel.ranks import JoinedRanks
from replicas.sampling.draw import DrawnRow
from replicas.sampling.kernels import bitmask_width
from replicas.sampling.sampler import Sampler
from replicas.scheduling.batch import Batch
from replicas.scheduling.pages import PagePool
from replicas.settings import EngineSettings


class ModelRunner:
    def __init__(
        self,
        settings: EngineSettings,
        read: ReadCheckpoint = read_checkpoint,
        ranks: JoinedRanks | None = None,
    ) -> None:
        """With tensor parallelism each rank has a runner.

        The engine calls rank 0's, and the rest `follow`.
        """
        self.backend = backend = choose_backend(settings)
        self._model = model = load_model(settings, backend, read, ranks)
        self.adapted, self.vision = model.adapted, model.vision
        self.weights = _describe_weights(backend, scheme_of(model.config))
        self.vocabulary_size: int = model.config.get_text_config().vocab_size
        self._settings, self._ranks = settings, ranks
        self._broadcaster: BatchBroadcaster | None = None
        self._layout = CacheLayout(model.needs, settings, backend.precision.cache)
        if ranks:
            ranks.all_reduce_min(0)  # a barrier: waits until all ranks have loaded
        self._set_up()
        if ranks and not ranks.rank:
            self._broadcaster = BatchBroadcaster(ranks)

    def new_pool(self) -> PagePool:
        """A page pool in which every page of the cache is free."""
        return self._layout.new_pool(self.sizes)

    @torch.inference_mode()
    def run(self, batch: Batch) -> torch.Tensor:
        """Float32 logits for `batch.logit_rows`, valid until the next run. Does not wait for a GPU."""
        if self._broadcaster:
            self._broadcaster.broadcast(batch)
        if self._ranks and batch.token_ids.min() < 0:
            # Only rank 0 samples. The other ranks add zeros, so the all-reduce gives them rank 0's tokens.
            self._ranks.all_reduce(self._drawn if self._broadcaster else self._drawn.zero_())
        self.cache.table.update(batch)
        return self._forward(batch).float()

    @torch.inference_mode()
    def sample(self, logits: torch.Tensor, bitmask: np.ndarray, custom_rows: list[DrawnRow]) -> torch.Tensor:
        """As `Sampler.sample`. The drawn tokens stay on the device, for a step that runs ahead."""
        records = self._sampler.sample(logits, bitmask, custom_rows)
        if self.backend.is_asynchronous:
            torch.clamp(records[:, 0], min=0, out=self._drawn[: len(records)])
        return records

    def follow(self, ranks: JoinedRanks) -> None:
        """Runs the batches that rank 0 broadcasts, until rank 0 is gone."""
        for batch in received_batches(ranks):
            self.run(batch)

    def run_if_it_fits(self, batch: Batch) -> torch.Tensor | None:
        """As `run`, but returns None if memory ran out. The same tokens can safely be fed again."""
        if self._broadcaster:  # the other ranks would be left in the middle of the step
            return self.run(batch)
        try:
            return self.run(batch)
        except (MemoryError, torch.OutOfMemoryError):
            return None
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # torch has no class for this on a CPU
                return None
            raise

    def _set_up(self) -> None:
        settings, backend = self._settings, self.backend
        self._sampler = Sampler(
            backend.sampling, settings.max_batch_size, self.vocabulary_size, backend.device
        )
        self._drawn = torch.zeros(settings.max_logit_rows, dtype=torch.int32, device=backend.device)
        self._table = PageTable(settings.max_batch_size, settings.max_model_len, backend.device)
        budget = settings.kv_cache_bytes or backend.default_cache_bytes(
            self._layout.max_sequence_bytes, self._run_largest_step
        )
        self.sizes = self._layout.sizes_within(self._ranks.all_reduce_min(budget) if self._ranks else budget)
        eager = self._bind(self.sizes)
        with torch.inference_mode():
            self._forward = backend.with_graphs(eager, self.vocabulary_size, is_single_rank=not self._ranks)
        # Warm up, so that no request waits for a kernel to compile. Triton compiles xgrammar's mask kernel
        # for one row, for a multiple of 16, and for any other number.
        logits = self.run(dummy_batch((1, 1)))
        for rows in (1, 2, 16):
            self._sample_everything(logits.repeat(min(rows, settings.max_logit_rows), 1))

    def _run_largest_step(self) -> None:
        """Profiles memory on a one-page cache, since the real cache's size is not known yet."""
        self._forward = self._bind(CacheSizes(pages=1, window_pages=1, snapshots=1))
        self._sample_everything(self.run(largest_batch(self._settings)))

    def _sample_everything(self, logits: torch.Tensor) -> None:
        all_allowed = np.full((len(logits), bitmask_width(self.vocabulary_size)), -1, np.int32)
        self.sample(logits, all_allowed, dummy_sampling_rows(len(logits)))

    def _bind(self, sizes: CacheSizes) -> Forward:
        needs, dtype, device = self._model.needs, self.backend.precision.cache, self.backend.device
        self.cache = PagedKVCache(
            needs.attention, sizes.pages, sizes.window_pages, dtype, device, self._table
        )
        self.states = RecurrentCache(needs.states, sizes.snapshots, device)
        return self.backend.bind(self._decode, self.cache, self.states)

    def _decode(self, kernels: Kernels) -> torch.Tensor:
        if self.backend.is_asynchronous:
            # A negative id stands for a token not yet on the host: `~id` is its row in the last step.
            given = kernels.token_ids
            kernels.token_ids = torch.where(given < 0, self._drawn[(~given).clamp_(min=0)], given)
        self.adapted.begin_pass(kernels.adapter_indices, kernels.logit_rows)
        return self._model.decoder(kernels)


def _describe_weights(backend: Backend, scheme: Scheme) -> str:
    bits = backend.precision.bits
    if scheme:
        return f"{scheme.get('quant_method')}, " + (f"at most {bits} bits" if bits else "as stored")
    return f"int{bits}" if bits else str(backend.weight_dtype).removeprefix("torch.")
