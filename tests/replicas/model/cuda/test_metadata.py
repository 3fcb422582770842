"""Tiling, padding and bucketing, which are plain code."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from replicas.model.backends.cuda.forward import LONGEST_DECODE
from replicas.model.backends.cuda.graphs import plain_shapes, shape_for
from replicas.model.backends.cuda.metadata import AttentionMetadata, Task, TokenMetadata, tilings
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import ON_A_GPU, EngineSettings
from replicas.speculation.proposer import MAX_DRAFT

H100_PROCESSORS = 132


def tilings_for(heads, kv_heads, head_size):
    return tilings([AttentionSpec(heads, kv_heads, head_size, 1, None)], H100_PROCESSORS)


SMALL_TILES, LARGE_TILES = tilings_for(heads=32, kv_heads=8, head_size=128)
SHAPES = plain_shapes(EngineSettings("", 2, **ON_A_GPU._asdict()), SMALL_TILES, LARGE_TILES)


def metadata_of(spans, tiling=SMALL_TILES):
    return AttentionMetadata(Batch.of(spans), 2 * np.arange(len(spans)), tiling)


def shape_of(spans):
    return shape_for(Batch.of(spans), SHAPES)


def span(start, length, logits=1, pages=None):
    pages = pages or list(range((start + length) // 16 + 1))
    return Span(Sequence([], pages=pages), start, tuple(range(1, length + 1)), logits)


def test_a_batch_is_padded_with_zeros():
    spans = [span(15, 2, logits=2, pages=[7, 3, 9]), span(0, 1, logits=0, pages=[5])]
    capacity = replace(shape_of(spans).capacity, logits=3)
    tables = capacity.unpack(torch.from_numpy(metadata_of(spans).pack(capacity, scan=np.empty(0))))
    assert tables.token_ids.tolist() == [1, 2, 1, 0]
    assert tables.logit_rows.tolist() == [0, 1, 0]
    columns = dict(zip(TokenMetadata._fields, tables.places.T.tolist(), strict=True))
    assert columns["position"] == columns["rope_position"] == columns["horizon"] == [15, 16, 0, 0]
    assert columns["slot"] == columns["window_slot"] == [7 * 16 + 15, 3 * 16, 5 * 16, 0]
    assert columns["is_token"] == [1, 1, 1, 0]
    assert [Task(*row) for row in tables.tasks[:2].tolist()] == [
        Task(first_row=0, tokens=2, first_position=15, first_page=0, part=0, parts=1),
        Task(first_row=2, tokens=1, first_position=0, first_page=2, part=0, parts=1),
    ]
    assert not tables.tasks[2:].any()


def test_every_table_is_aligned_to_16_bytes():
    assert {start * 4 % 16 for shape in SHAPES for start in shape.capacity.starts} == {0}


def test_any_step_of_decodes_drafts_and_prompts_fits_a_graph_with_little_padding():
    rng = random.Random(0)
    for _ in range(200):
        lengths = (
            rng.choices([1, 1, 1, 2, 5, 1 + MAX_DRAFT], k=rng.randint(1, 20))
            if rng.random() < 0.7
            else [1] * 500
        )
        spans = [span(rng.choice([0, 70, 900, 9000]), length, logits=length) for length in lengths]
        spans += [span(0, rng.choice([3, LONGEST_DECODE + 1, 400, 510])) for _ in range(rng.randint(0, 3))]
        for each in spans:
            each.sequence.listed_pages = len(each.sequence.pages)
        shape, tokens = shape_of(spans), sum(map(len, spans))
        tasks = metadata_of(spans, shape.tiling).tasks
        assert len(tasks) <= shape.capacity.tasks
        assert (tasks[shape.tiling.spare_tasks :, Task._fields.index("parts")] == 1).all()
        assert sum(each.logits for each in spans) <= shape.capacity.logits
        assert tokens <= shape.capacity.tokens <= max(1.25 * tokens, tokens + 32)
        assert shape.tiling is LARGE_TILES or max(map(len, spans)) <= LONGEST_DECODE


@pytest.mark.parametrize(
    ("limit", "sizes"), [(1, [1]), (7, [1, 2, 4, 7]), (70, [1, 2, 4, 8, 16, 24, 32, 48, 64, 70])]
)
def test_graphs_end_at_the_largest_step(limit, sizes):
    shapes = plain_shapes(EngineSettings("", 2, max_step_tokens=limit), SMALL_TILES, LARGE_TILES)
    assert sorted({shape.capacity.tokens for shape in shapes}) == sizes


@pytest.mark.parametrize(("heads", "kv_heads"), [(32, 8), (28, 4), (32, 32)])
def test_one_long_sequence_fills_an_h100(heads, kv_heads):
    small_tiles, _ = tilings_for(heads, kv_heads, 128)
    programs = len(metadata_of([span(8000, 1)], small_tiles).tasks) * kv_heads
    assert H100_PROCESSORS < programs <= 3 * H100_PROCESSORS


def test_wide_heads_keep_to_the_rows_that_a_small_gpu_has_shared_memory_for():
    assert [tiling.tokens * 2 for tiling in tilings_for(8, 4, 256)] == [16, 16]
    assert [tiling.tokens * 2 for tiling in tilings_for(8, 4, 128)] == [16, 64]


def test_only_the_long_context_of_a_batch_is_split():
    tasks = list(map(Task._make, metadata_of([*[span(40, 1)] * 63, span(30_000, 1)]).tasks))
    assert {task.parts for task in tasks[-63:]} == {1}
    assert tasks[0].parts == len(tasks) - 63 > 40
