from collections import Counter
from math import inf

import pytest
import torch

from replicas.request import GenerationRequest, Sampling
from replicas.sampling import sampler
from replicas.sampling.sampler import Draw, rank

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
    if request.param == "as on a gpu":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with torch.device("cuda" if request.param == "gpu" else "cpu"):
        yield


def sample(logits, draws):
    return [None if token == sampler.NO_TOKEN else token for token in sampler.sample(logits, draws).tolist()]


def place(seed=0, choice=0, prompt=(0,), output=(), **sampling):
    request = GenerationRequest(list(prompt), max_tokens=1, seed=seed, sampling=Sampling(**sampling))
    return Draw(request, choice, list(output))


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
def test_rank_starts_with_the_draw_and_ends_with_the_masked(sampling):
    torch.manual_seed(0)
    for seed in range(20):
        logits, each = torch.randn(40), place(seed, output=[1, 2, 2], **sampling)
        logits[30:] = -inf
        scores = rank(logits, each)
        assert [scores.argmax()] == sample(logits[None], [each])
        assert (scores > -inf).tolist() == [True] * 30 + [False] * 10


def test_rank_is_the_order_of_striking_out_each_winner():
    logits, each = torch.linspace(-2, 2, 12), place(seed=3, temperature=0.8)
    for expected in (-rank(logits, each)).argsort():
        assert sample(logits[None], [each]) == [expected]
        logits[expected] = -inf


def test_rank_puts_what_was_cut_after_what_was_kept():
    for seed in range(20):
        assert set(rank(torch.linspace(0, 1, 12), place(seed, top_k=3)).argsort()[-3:]) == {9, 10, 11}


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
    untouched = logits.clone()
    assert {draw(logits, seed, output=range(5), **extreme) for seed in range(20)} <= {1, 2, 3}
    assert logits.equal(untouched)


@pytest.mark.parametrize("logits", [[-inf, -inf], [torch.nan, 1.0]])
@pytest.mark.parametrize(
    "sampling", [{}, {"temperature": 0}, {"logit_bias": {0: 1}}, {"top_k": 1, "top_p": 0.5}]
)
def test_a_hopeless_row_has_no_token(logits, sampling):
    assert draw(logits, **sampling) is None
