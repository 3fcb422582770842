"""Each kernel against plain torch."""

import random
from math import ceil

import numpy as np
import pytest
import torch
from torch.nn.functional import rms_norm, silu

pytest.importorskip("triton")

from replicas.model.backends.cuda.activation import silu_and_mul
from replicas.model.backends.cuda.attention import attend
from replicas.model.backends.cuda.metadata import AttentionMetadata, Capacity, Task, tilings
from replicas.model.backends.cuda.norm import add_and_norm
from replicas.model.backends.cuda.rope import rope_and_store
from replicas.model.backends.cuda.top_scores import top_scores
from replicas.model.backends.interface import Rope
from replicas.model.caches.paged import AttentionSpec
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span

PAGES, PADDING = 40, 2
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request, kernel_device):
    if request.param == torch.bfloat16 and kernel_device.type == "cpu":
        pytest.skip("the interpreter gets bfloat16 wrong")
    torch.manual_seed(0)
    with kernel_device:
        yield request.param


def assert_close(actual, expected):
    tolerance = TOLERANCES[actual.dtype]
    torch.testing.assert_close(actual.float(), expected.float(), atol=tolerance, rtol=tolerance)


def scattered_spans(*ranges):
    pages = iter(random.Random(0).sample(range(PAGES), PAGES))
    return [
        Span(
            Sequence([], pages=[next(pages) for _ in range(ceil(stop / PAGE_SIZE))]),
            start,
            (0,) * (stop - start),
            1,
        )
        for start, stop in ranges
    ]


def slots_of(span):
    return [span.sequence.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in range(span.stop)]


def padded_tables(spans, tiling):
    page_starts = np.cumsum([0, *(len(span.sequence.pages) for span in spans[:-1])])
    metadata = AttentionMetadata(Batch.of(spans), page_starts, tiling)
    capacity = Capacity(len(metadata.places) + PADDING, len(spans), len(metadata.tasks) + PADDING)
    return capacity.unpack(torch.as_tensor(metadata.pack(capacity, scan=np.empty(0))))


def plain_attention(queries, context, spec, sinks):
    by_head = context.float().transpose(0, 1)
    keys, values = (by_head, by_head) if spec.is_latent else by_head.chunk(2)
    keys, values = (each.repeat_interleave(spec.heads // spec.kv_heads, dim=0) for each in (keys, values))
    distance = torch.arange(len(context))[-len(queries) :, None] - torch.arange(len(context))
    scores = queries.float().transpose(0, 1) @ keys.mT * spec.scale
    scores = spec.softcap * (scores / spec.softcap).tanh() if spec.softcap else scores
    weights = scores.exp() * ((distance >= 0) & (distance < (spec.window or len(context))))
    total = weights.sum(2, keepdim=True) + (0 if sinks is None else sinks.float().exp()[:, None, None])
    return (weights @ values / total).transpose(0, 1)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "window", "tiles", "extra"),
    [
        (4, 1, 128, None, "small", None),
        (4, 1, 128, 70, "large", "sinks"),
        (6, 2, 64, 5, "small", "softcap"),
        (3, 1, 64, None, "large", None),
        (2, 2, 80, 100, "small", None),
        (18, 1, 144, None, "small", "latent"),  # more heads than one program takes
    ],
)
def test_attention_to_a_ragged_batch(dtype, heads, kv_heads, size, window, tiles, extra):
    spans = scattered_spans((299, 300), (0, 1), (126, 131), (0, 6))
    softcap, sinks = 2.0 if extra == "softcap" else None, 3 + torch.randn(heads) if extra == "sinks" else None
    spec = AttentionSpec(heads, kv_heads, size, size**-0.5, window, softcap, is_latent=extra == "latent")
    tiling = tilings([spec], processors=8)[tiles == "large"]
    tables = padded_tables(spans, tiling)
    assert Task(*tables.tasks[0]).parts > 1, "no context is split"
    assert (tables.tasks[:, Task._fields.index("parts")] == 1).any(), "every context is split"
    cache = torch.full((PAGES * PAGE_SIZE, *spec.slot_shape), torch.nan, dtype=dtype)
    for span in spans:
        cache[slots_of(span)] = torch.randn(span.stop, *spec.slot_shape, dtype=dtype)
    queries = 2 * torch.randn(len(tables.places), heads, size, dtype=dtype)
    queries[-PADDING:] = torch.nan

    page_table = torch.tensor([page for span in spans for page in span.sequence.pages])
    attend(queries, cache, page_table, spec, tables, tiling, sinks, attended := torch.zeros_like(queries))

    by_span = zip(spans, queries[:-PADDING].split([len(span) for span in spans]), strict=True)
    expected = [plain_attention(own, cache[slots_of(span)], spec, sinks) for span, own in by_span]
    assert_close(attended[:-PADDING], torch.cat(expected))
    assert not attended[-PADDING:].any()


@pytest.mark.parametrize(("heads", "kv_heads", "size", "normed"), [(8, 2, 128, False), (3, 1, 80, True)])
def test_rotation_writes_its_slots_and_no_others(dtype, heads, kv_heads, size, normed):
    spans = scattered_spans((14, 18), (0, 1))
    positions = [at for span in spans for at in range(span.start, span.stop)]
    slots = [slot for span in spans for slot in slots_of(span)[span.start :]]
    angles = torch.randn(18, size // 2)
    rotation = torch.stack((angles.cos(), angles.sin()), dim=1)
    qkv = torch.randn(len(slots) + PADDING, heads + 2 * kv_heads, size, dtype=dtype)
    norms = tuple(torch.randn(size, dtype=dtype) for _ in range(2)) if normed else None
    cache = torch.zeros(PAGES * PAGE_SIZE, 2 * kv_heads, size, dtype=dtype)
    tables = padded_tables(spans, tilings([AttentionSpec(heads, kv_heads, size, 1, None)], processors=1)[0])

    rotated_queries = rope_and_store(
        qkv.flatten(1), tables.places, Rope(rotation, norms, 1e-6), cache, has_window=False
    )

    def rotated(states, which):
        states = rms_norm(states, [size], norms[which].float(), 1e-6) if normed else states
        turned = torch.complex(*states.chunk(2, dim=2)) * torch.complex(*rotation[positions].chunk(2, dim=1))
        return torch.cat((turned.real, turned.imag), dim=2)

    queries, keys, values = qkv[:-PADDING].float().split([heads, kv_heads, kv_heads], dim=1)
    expected_cache = torch.zeros(cache.shape)
    expected_cache[slots] = torch.cat((rotated(keys, 1), values), dim=1)
    assert_close(rotated_queries[:-PADDING], rotated(queries, 0))
    assert_close(cache, expected_cache)


def test_add_and_norm(dtype):
    residual, update = (torch.randn(3, 576, dtype=dtype) for _ in range(2))
    weight, total = torch.randn(576, dtype=dtype), residual.float() + update.float()
    assert_close(add_and_norm(residual, update, weight, 0.1), rms_norm(total, [576], weight.float(), 0.1))
    assert_close(residual, total)


def test_silu_and_mul(dtype):
    gate_up = 3 * torch.randn(3, 2 * 1100, dtype=dtype)
    assert_close(silu_and_mul(gate_up), silu(gate_up[:, :1100].float()) * gate_up[:, 1100:].float())


@pytest.mark.parametrize(("size", "count"), [(270, 32), (5000, 20), (5000, 8)])
def test_top_scores_are_those_of_a_stable_sort(kernel_device, size, count):
    scores = torch.randn(6, size, generator=torch.Generator().manual_seed(0))
    scores[1] = scores[1].round() + 0.5  # ties
    scores[2, 130:200] += 9  # the best are all in one block
    scores[3, 3:-2] = scores[4] = -torch.inf
    scores[5, 200] = -torch.nan
    ids, best, log_totals = (each.cpu() for each in top_scores(scores.to(kernel_device), count))
    expected = scores.sort(descending=True, stable=True)
    assert ids.tolist() == expected.indices[:, :count].tolist()
    torch.testing.assert_close(best, expected.values[:, :count], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(log_totals, scores.logsumexp(1), equal_nan=True)
