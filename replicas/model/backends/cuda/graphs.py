"""A CUDA graph replays fixed shapes, so a step is padded to the next of a few sizes.

The plain shapes are recorded at start-up. Those that follow a step's recurrent rounds or the adapters in
memory are too many for that, so each is recorded once it has come up a few times.
"""

from collections.abc import Callable
from functools import partial

import torch
from cachetools import LRUCache

from replicas.model.backends.cuda.forward import NO_SCAN, EagerForward, Shape, has_prompts
from replicas.model.backends.cuda.gpu import Gpu
from replicas.model.backends.cuda.metadata import AttentionMetadata, Capacity, Tiling
from replicas.model.caches.recurrent import plan_scan
from replicas.scheduling.batch import Batch
from replicas.settings import EngineSettings
from replicas.transfer import upload

# A large step is bound by compute and pays for its padding, so sizes there are an eighth apart at most.
_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, *range(64, 512, 32), *range(512, 2048, 64), *range(2048, 4097, 256))
_LEAST_PROMPT = 64
_FEW_LOGITS = 32
"""A step with a prompt has a graph with this many rows of logits, and one with as many as a step may have."""
_SCAN_INTEGERS_PER_TOKEN = 10
"""At most, with runs and lengths both padded."""
USES_BEFORE_RECORDING = 8
MOST_LATE_GRAPHS = 128


def plain_shapes(settings: EngineSettings, small_tiles: Tiling, large_tiles: Tiling) -> list[Shape]:
    """Smallest first. At worst, each token of a decode is a sequence of its own, with a tile and logits."""
    most_logits = settings.max_logit_rows
    shapes = [
        Shape(Capacity(size, size, size + small_tiles.spare_tasks), small_tiles)
        for size in sorted({min(size, most_logits) for size in _SIZES})
    ]
    for size in sorted({min(size, settings.max_step_tokens) for size in _SIZES if size >= _LEAST_PROMPT}):
        tasks = size // large_tiles.tokens + min(size, settings.max_batch_size) + large_tiles.spare_tasks
        for logits in sorted({min(size, most_logits, _FEW_LOGITS), min(size, most_logits)}):
            shapes.append(Shape(Capacity(size, logits, tasks), large_tiles))
    return shapes


def shape_for(batch: Batch, shapes: list[Shape]) -> Shape | None:
    """The least that holds the step. Decodes take large tiles too, if they are too many for small ones."""
    tokens, logits = len(batch.token_ids), len(batch.logit_rows)
    fitting = (each for each in shapes if each.capacity.tokens >= tokens and each.capacity.logits >= logits)
    is_decode = not has_prompts(batch)
    return next((each for each in fitting if is_decode or each.tiling.suits_prompts), None)


class GraphedForward:
    def __init__(
        self,
        gpu: Gpu,
        settings: EngineSettings,
        eager: EagerForward,
        vocabulary_size: int,
        is_single_rank: bool,
    ) -> None:
        self._gpu, self._eager, self._is_alone = gpu, eager, is_single_rank
        self._shapes = plain_shapes(settings, eager.small_tiles, eager.large_tiles)
        integers = max(each.capacity.starts[-1] for each in self._shapes)
        integers += _SCAN_INTEGERS_PER_TOKEN * settings.max_step_tokens
        self._input = torch.zeros(integers, dtype=torch.int32, device=gpu.device)
        self._output = torch.empty(settings.max_logit_rows, vocabulary_size, device=gpu.device)
        # Largest first, so that the others fit in its memory. Zeros are padding, so no page is written.
        at_start = [] if eager.states.layers else reversed(self._shapes)
        self._graphs = {shape: self._record(shape) for shape in at_start}
        self._late_graphs: dict[Shape, Callable[[], None]] = {}
        self._uses: LRUCache[Shape, int] = LRUCache(8 * MOST_LATE_GRAPHS)
        self._may_record = True

    def __call__(self, batch: Batch) -> torch.Tensor:
        eager = self._eager
        shape = shape_for(batch, self._shapes)
        owners = eager.products.adapter_indices_in(batch)
        # All ranks must record a pass together, but each restacks its adapters at a time of its own.
        if shape is None or batch.images or (owners is not None and not self._is_alone):
            return eager(batch)
        rounds, scan = plan_scan(batch, is_padded=True) if eager.states.layers else NO_SCAN
        shape = shape._replace(rounds=rounds, adapters=None if owners is None else eager.products.version)
        graph = self._graphs.get(shape) or self._late_graphs.get(shape)
        if not (graph or self._is_worth_recording(shape)):
            return eager(batch)
        metadata = AttentionMetadata(batch, eager.cache.table.starts(batch), shape.tiling, owners)
        packed = metadata.pack(shape.capacity, scan)
        self._input[: len(packed)].copy_(upload(packed, self._gpu.device))
        if not graph:  # recording runs this step, which does no harm: it writes the same again
            self._may_record = False  # if memory runs out now, the next recording would only do so again
            graph = self._late_graphs[shape] = self._record(shape)
            self._may_record = True
        graph()
        if shape.capacity.has_all_logits and len(batch.logit_rows) < len(batch.token_ids):
            return self._output[upload(batch.logit_rows, self._gpu.device)]
        return self._output[: len(batch.logit_rows)]

    def _is_worth_recording(self, shape: Shape) -> bool:
        self._uses[shape] = self._uses.get(shape, 0) + 1
        if self._uses[shape] < USES_BEFORE_RECORDING or not self._may_record:
            return False
        current = None, self._eager.products.version
        self._late_graphs = {
            each: graph for each, graph in self._late_graphs.items() if each.adapters in current
        }
        return len(self._late_graphs) < MOST_LATE_GRAPHS

    def _record(self, shape: Shape) -> Callable[[], None]:
        return self._gpu.record(partial(self._run, shape))

    def _run(self, shape: Shape) -> None:
        self._output[: shape.capacity.logits].copy_(self._eager.launch(shape, self._input))
