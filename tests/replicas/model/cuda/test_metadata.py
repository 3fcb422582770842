"""Tiling, padding and bucketing, which are plain code."""

import random

import pytest
import torch

from replicas.model.backends.cuda.buckets import LONGEST_GRAPHED_SPAN, bucket_for, graph_buckets
from replicas.model.backends.cuda.metadata import AttentionMetadata, Task, TokenMetadata, tilings
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.speculation.proposer import MAX_DRAFT

H100_PROCESSORS = 132


def tilings_for(heads, kv_heads, head_size):
    return tilings([AttentionSpec(heads, kv_heads, head_size, 1, None)], H100_PROCESSORS)


SMALL_TILES, LARGE_TILES = tilings_for(heads=32, kv_heads=8, head_size=128)
BUCKETS = graph_buckets(512, SMALL_TILES)


def span(start, length, logits=1, pages=None):
    pages = pages or list(range((start + length) // 16 + 1))
    return Span(Sequence([], pages=pages), start, tuple(range(1, length + 1)), logits)


def test_a_batch_is_padded_with_zeros():
    spans = [span(15, 2, logits=2, pages=[7, 3, 9]), span(0, 1, logits=0, pages=[5])]
    bucket = bucket_for(Batch.of(spans), BUCKETS)
    tables = bucket.unpack(torch.from_numpy(AttentionMetadata(Batch.of(spans), SMALL_TILES).pack(bucket)))
    assert tables.token_ids.tolist() == [1, 2, 1, 0]
    assert tables.logit_rows.tolist() == [0, 1, 0, 0]
    assert tables.pages.tolist() == [7, 7, 3, 3, 5, 5]
    columns = dict(zip(TokenMetadata._fields, tables.places.T.tolist(), strict=True))
    assert columns["position"] == columns["rope_position"] == columns["horizon"] == [15, 16, 0, 0]
    assert columns["slot"] == columns["window_slot"] == [7 * 16 + 15, 3 * 16, 5 * 16, 0]
    assert (columns["first_partial"], columns["parts"]) == ([0, 1, 4, 0], [1, 1, 1, 0])
    assert [Task(*row) for row in tables.tasks[:2].tolist()] == [
        Task(first_row=0, tokens=2, first_position=15, first_page=0, part=0, parts=1),
        Task(first_row=2, tokens=1, first_position=0, first_page=2, part=0, parts=1),
    ]
    assert not tables.tasks[2:].any()


def test_every_table_is_aligned_to_16_bytes():
    assert {start * 4 % 16 for bucket in BUCKETS for start in bucket.starts} == {0}


def test_any_step_of_decodes_and_drafts_fits_its_bucket():
    rng = random.Random(0)
    for _ in range(200):
        lengths = rng.choices([1, 1, 1, 2, 5, 1 + MAX_DRAFT], k=rng.randint(1, 20))
        spans = [span(rng.choice([0, 70, 900, 9000]), length, logits=length) for length in lengths]
        metadata, bucket = (
            AttentionMetadata(Batch.of(spans), SMALL_TILES),
            bucket_for(Batch.of(spans), BUCKETS),
        )
        assert len(metadata.tasks) <= bucket.tasks
        assert sum(lengths) <= bucket.logits
        assert len(metadata.places) <= bucket.tokens < 2 * len(metadata.places)


def test_prompts_and_very_large_steps_have_no_graph():
    assert bucket_for(Batch.of([span(0, LONGEST_GRAPHED_SPAN + 1)]), BUCKETS) is None
    assert bucket_for(Batch.of([span(0, 1)] * 513), graph_buckets(2048, SMALL_TILES)) is None


@pytest.mark.parametrize(("limit", "sizes"), [(1, [1]), (7, [1, 2, 4, 7]), (16, [1, 2, 4, 8, 16])])
def test_buckets_end_at_the_largest_step(limit, sizes):
    assert [bucket.tokens for bucket in graph_buckets(limit, SMALL_TILES)] == sizes


@pytest.mark.parametrize(("heads", "kv_heads"), [(32, 8), (28, 4), (32, 32)])
def test_one_long_sequence_fills_an_h100(heads, kv_heads):
    small_tiles, _ = tilings_for(heads, kv_heads, 128)
    programs = len(AttentionMetadata(Batch.of([span(8000, 1)]), small_tiles).tasks) * kv_heads
    assert H100_PROCESSORS < programs <= 3 * H100_PROCESSORS


def test_wide_heads_keep_to_the_rows_that_a_small_gpu_has_shared_memory_for():
    assert [tiling.tokens * 2 for tiling in tilings_for(8, 4, 256)] == [16, 16]
    assert [tiling.tokens * 2 for tiling in tilings_for(8, 4, 128)] == [16, 64]


def test_only_the_long_context_of_a_batch_is_split():
    *short, long = AttentionMetadata(Batch.of([*[span(40, 1)] * 63, span(30_000, 1)]), SMALL_TILES).places
    assert {place.parts for place in short} == {1}
    assert long.parts > 40
