from collections import Counter
from math import ceil, inf

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from replicas.ipc.records import DRAWN, NO_TOKEN, RECORD, Listing
from replicas.model.backends.cpu.sampling import CpuSampling
from replicas.request import Sampling
from replicas.sampling.draw import Draw, DrawnRow
from replicas.sampling.sampler import Sampler
from replicas.scheduling.sequence import Sequence

PROBABILITIES = [0.1, 0.5, 0.0, 0.25, 0.15]
LOGITS = torch.tensor(PROBABILITIES).log()
MIXED = [
    {"temperature": 0},
    {},
    {"temperature": 0.6, "top_p": 0.7},
    {"top_k": 5, "repetition_penalty": 1.5},
    {"min_p": 0.2, "frequency_penalty": 0.5},
    {"temperature": 0, "logit_bias": {3: 4.0}, "presence_penalty": 1},
]


@pytest.fixture(autouse=True, params=["cpu", "as on a gpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    global KERNELS
    KERNELS, device = CpuSampling(), torch.device("cuda" if request.param == "gpu" else "cpu")
    if request.param != "cpu":
        KERNELS = pytest.importorskip("replicas.model.backends.cuda.sampling").CudaSampling(device)
    if request.param == "as on a gpu":  # Triton's interpreter is slow for many rows, and has tests of its own
        for name in ("top_logits", "best", "gumbel_noise", "top_k_top_p_threshold"):
            setattr(KERNELS, name, getattr(CpuSampling(), name))
    with device:
        yield


def new_sampler(sequences, size):
    return Sampler(KERNELS, sequences, max(size, DRAWN), torch.get_default_device())


def records_of(logits, rows, sampler=None, allowed=-1):
    """A row is padded with masked tokens, to as many as a record has."""
    logits = pad(logits.to(torch.get_default_device()), (0, max(DRAWN - logits.shape[1], 0)), value=-inf)
    for number, each in enumerate(rows):
        each.sequence.index = number
    bitmask = np.full((len(logits), ceil(logits.shape[1] / 32)), allowed, np.int32)
    rows = [each._replace(row=number) for number, each in enumerate(rows)]
    return (
        (sampler or new_sampler(*logits.shape)).sample(logits, bitmask, rows).cpu().numpy().view(RECORD)[:, 0]
    )


def sample(logits, rows, sampler=None):
    return [
        None if token == NO_TOKEN else token
        for token in records_of(logits, rows, sampler)["drawn_ids"][:, 0].tolist()
    ]


def order(logits, row):
    return [token for token in records_of(logits[None], [row])["drawn_ids"][0].tolist() if token != NO_TOKEN]


def place(seed=0, choice=0, prompt=(0,), output=(), listing=None, **sampling):
    return DrawnRow(
        0, Draw(Sampling(**sampling), seed, choice, len(prompt), listing), Sequence([*prompt, *output])
    )


def draw(logits, seed=0, **settings):
    [token] = sample(torch.as_tensor(logits)[None], [place(seed, **settings)])
    return token


def draw_for_each_seed(logits, **sampling):
    return sample(torch.as_tensor(logits).repeat(1500, 1), [place(seed, **sampling) for seed in range(1500)])


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, PROBABILITIES),
        ({"temperature": 0.5}, [p**2 for p in PROBABILITIES]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 0.5, 0, 0.25, 0]),
        ({"top_k": 99}, PROBABILITIES),
        ({"top_p": 0.8}, [0, 0.5, 0, 0.25, 0.15]),
        ({"top_p": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
        ({"min_p": 0.4}, [0, 0.5, 0, 0.25, 0]),
        ({"min_p": 1.0}, [0, 1, 0, 0, 0]),
        ({"logit_bias": {1: -100, 2: 100}}, [0.1, 0, 0, 0.25, 0.15]),
    ],
)
def test_distribution(sampling, weights):
    counts = Counter(draw_for_each_seed(LOGITS, **sampling))
    assert set(counts) == {i for i, weight in enumerate(weights) if weight}
    expected = [weight / sum(weights) for weight in weights]
    assert [counts[i] / 1500 for i in range(5)] == pytest.approx(expected, abs=0.04)


def test_drawing_again_without_the_winner_is_fair():
    first, second = draw_for_each_seed(LOGITS), draw_for_each_seed(LOGITS.where(LOGITS[1] > LOGITS, -inf))
    counts = Counter(again if token == 1 else token for token, again in zip(first, second, strict=True))
    assert [counts[i] / 1500 for i in range(5)] == pytest.approx([0.2, 0, 0, 0.5, 0.3], abs=0.04)


def test_randomness_depends_on_seed_choice_and_position_alone():
    flat = torch.zeros(50_000)
    first = draw(flat, output=[1])
    assert draw(flat, prompt=[7, 8, 9], output=[2]) == first
    others = [draw(flat, seed=seed, output=[1]) for seed in (1, -1, 2**64)]
    others += [draw(flat, choice=1, output=[1]), draw(flat, output=[1, 1])]
    assert len({first, *others}) == 6


def test_a_row_is_drawn_as_it_would_be_alone():
    torch.manual_seed(0)
    draws = [place(seed, output=range(seed % 7), **MIXED[seed % len(MIXED)]) for seed in range(120)]
    logits = torch.randn(len(draws), 40)
    logits[8] = torch.nan
    alone = [sample(row[None], [each])[0] for row, each in zip(logits, draws, strict=True)]
    assert sample(logits, draws) == alone
    assert alone.count(None) == 1


@pytest.mark.parametrize("sampling", MIXED)
def test_a_record_has_the_allowed_tokens_with_their_own_logits(sampling):
    torch.manual_seed(0)
    logits, allowed = torch.randn(1, 32), (1 << 20) - 1
    [record] = records_of(logits, [place(output=[1, 2, 2], **sampling)], allowed=allowed)
    drawn, rest = np.split(record["drawn_ids"], [20])
    assert (sorted(drawn), set(rest)) == ([*range(20)], {NO_TOKEN})
    assert record["drawn_logits"][:20].tolist() == logits[0, drawn.tolist()].tolist()
    assert record["top_ids"].tolist() == logits[0].topk(8).indices.tolist()
    assert record["log_total"] == pytest.approx(logits.logsumexp(1).item(), abs=1e-4)


def test_the_best_of_a_long_row_are_in_order():
    torch.manual_seed(0)
    logits = torch.randn(50_000)
    logits[300:340] += 3  # many of them in one block
    assert order(logits, place(temperature=0)) == logits.topk(DRAWN).indices.tolist()


@pytest.mark.parametrize(("listing", "count"), [(Listing.ALLOWED, 24), (Listing.ALL, 32)])
def test_a_listing_is_of_the_allowed_tokens_or_of_all(listing, count):
    logits = torch.arange(32.0).repeat(2, 1)
    _, record = records_of(logits, [place(), place(temperature=0, listing=listing)], allowed=(1 << 24) - 1)
    assert record["listed_ids"].tolist() == record["listed_logits"].tolist() == [*range(count)][:-21:-1]
    assert record["listed_log_total"] == pytest.approx(logits[0, :count].logsumexp(0).item())
    assert record["rank"] == count - 23


def test_the_drawn_are_in_the_order_of_striking_out_each_winner():
    logits, each = torch.linspace(-2, 2, 12), place(seed=3, temperature=0.8)
    for expected in order(logits, each):
        assert sample(logits[None], [each]) == [expected]
        logits[expected] = -inf


def test_what_was_cut_is_drawn_after_what_was_kept():
    for seed in range(20):
        assert set(order(torch.linspace(0, 1, 12), place(seed, top_k=3))[:3]) == {9, 10, 11}


def test_penalties_follow_new_tokens_drafts_take_backs_and_a_new_owner_of_the_slot():
    sampler, logits = new_sampler(1, 4), torch.tensor([[3.0, 2.5, 2.2, 0]])
    row = place(temperature=0, prompt=[3], presence_penalty=2)
    assert sample(logits, [row], sampler) == [0]
    row.sequence.tokens.append(0)
    assert sample(logits, [row._replace(drafted=(1,))], sampler) == [2]
    assert sample(logits, [row], sampler) == [1]
    row.sequence.tokens[1:], row.sequence.rewinds = [1], 1
    assert sample(logits, [row], sampler) == [0]
    assert sample(logits, [place(temperature=0, output=[0], presence_penalty=2)], sampler) == [1]


@pytest.mark.parametrize(
    ("logits", "settings", "winner"),
    [
        ([3.0, 2.0], {"prompt": [0], "repetition_penalty": 2}, 1),
        ([-2.0, -3.0], {"prompt": [0], "repetition_penalty": 2}, 1),
        ([3.0, 2.0], {"prompt": [0], "presence_penalty": 2, "frequency_penalty": 2}, 0),
        ([3.0, 2.0], {"output": [0], "presence_penalty": 1.5}, 1),
        ([3.0, 2.0], {"output": [0, 0], "presence_penalty": 0.6}, 0),
        ([3.0, 2.0], {"output": [0, 0], "frequency_penalty": 0.6}, 1),
    ],
)
def test_penalties(logits, settings, winner):
    assert draw(logits, temperature=0, **settings) == winner


@pytest.mark.parametrize(
    "extreme",
    [
        {"temperature": 1e-300},
        {"temperature": 2e-5, "logit_bias": {1: 1e38, 2: -1e38}},
        {"top_p": 1e-300},
        {"top_p": 1 - 1e-12},
        {"repetition_penalty": 1e-300},
        {"repetition_penalty": 1e300},
        {"frequency_penalty": 1e300, "presence_penalty": -1e300},
        {"logit_bias": {0: inf, 1: -inf, 2: -inf, 3: -inf}},
    ],
)
def test_extreme_settings_never_pick_a_masked_token(extreme):
    logits = torch.tensor([-inf, -4.0, 0.0, 5.0, -inf])
    assert {draw(logits, seed, output=range(5), **extreme) for seed in range(20)} <= {1, 2, 3}


@pytest.mark.parametrize("logits", [[-inf, -inf], [torch.nan, 1.0]])
@pytest.mark.parametrize(
    "sampling", [{}, {"temperature": 0}, {"logit_bias": {0: 1}}, {"top_k": 1, "top_p": 0.5}]
)
def test_a_hopeless_row_has_no_token(logits, sampling):
    assert draw(logits, **sampling) is None
