"""A CUDA graph replays fixed shapes, so a step is padded to the next of a few sizes."""

from replicas.model.backends.cuda.metadata import Capacity, Tiling
from replicas.scheduling.batch import Batch

_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
LONGEST_GRAPHED_SPAN = 32
"""Enough for a token and its draft. A longer span is a prompt, which is better served by larger tiles."""


def graph_buckets(max_step_tokens: int, tiling: Tiling) -> list[Capacity]:
    """Smallest first. At worst, each token is a sequence of its own, with a tile and a row of logits."""
    sizes = sorted({min(size, max_step_tokens) for size in _SIZES})
    return [Capacity(tokens=size, logits=size, tasks=size + tiling.spare_tasks) for size in sizes]


def bucket_for(batch: Batch, buckets: list[Capacity]) -> Capacity | None:
    """None if no graph suits the step."""
    if batch.query_lengths.max() > LONGEST_GRAPHED_SPAN or batch.images or any(batch.adapters):
        return None
    return next((bucket for bucket in buckets if bucket.tokens >= len(batch.token_ids)), None)
