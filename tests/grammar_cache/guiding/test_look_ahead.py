"""A model that knows a few whole answers, each with its probability, and is lost outside them."""

import json

import numpy as np
import pytest

from grammar_cache.constraint import Choice, Literal, Regex
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.look_ahead import MAX_TOKENS, MAX_TRIALS
from grammar_cache.guiding.outcome import Accept, End, Rewind
from tests.grammar_cache.guiding.conftest import WholeRow

DATE = {"type": "string", "format": "date"}


def holding(value):
    return {"type": "object", "properties": {"v": value}, "required": ["v"]}


@pytest.fixture
def answer(author, byte_vocabulary):
    def write(constraint, beliefs, budget=200, bias=None):
        """The text, and how many steps it took."""
        guide, written = Guide(author(constraint, byte_vocabulary).loaded, budget), b""
        delivered, steps = b"", 0
        while not guide.state.must_end:
            steps += 1
            chances = np.full(270, 1e-9)
            chances[list(b'"},1')] = 4e-9, 3e-9, 2e-9, 2e-9
            for text, chance in beliefs.items():
                if text.encode().startswith(written):
                    chances[[*text.encode(), 256][len(written)]] += chance
            match WholeRow(guide, np.log(chances), bias).given_to(guide):
                case Accept(token_id):
                    written += bytes([token_id])
                case Rewind(length):
                    written = written[:length]
                case End():
                    break
            assert written.startswith(delivered), "delivered text was taken back"
            delivered = written[: guide.state.certain]
        assert guide.state.certain == len(written)
        return written.decode(), steps

    return write


@pytest.mark.parametrize(
    ("value", "wanted", "meant"),
    [
        (DATE, '"5 November 2024"', '"2024-11-05"'),
        (DATE, '"21 March 2025"', '"2025-03-21"'),
        ({"type": "string"}, "16", '"16GB"'),
        ({"enum": ["positive", "negative", "neutral"]}, '"not good"', '"negative"'),
        ({"enum": ["card", "transfer"]}, '"cheque"', '"transfer"'),
        ({"type": "integer", "maximum": 23}, '"2 pm"', "14"),
        ({"type": "array", "items": DATE}, '["2024-01-01","5 May 2024"]', '["2024-01-01","2024-05-05"]'),
        ({"type": "array", "items": DATE, "uniqueItems": True}, '["5 May 2024"]', '["2024-05-05"]'),
    ],
)
def test_an_overruled_value_becomes_the_likeliest_valid_one(answer, value, wanted, meant):
    beliefs = {f'{{"v":{wanted}}}': 0.9, f'{{"v":{meant}}}': 0.02}
    assert answer(holding(value), beliefs)[0] == f'{{"v":{meant}}}'


def test_a_regex_or_a_choice_is_one_value(answer):
    assert answer(Regex(r"\d\d:\d\d"), {"2 pm": 0.9, "14:00": 0.05})[0] == "14:00"
    assert answer(Choice((Literal("Tea"), Literal("Wine"))), {"The answer": 0.9, "Wine": 0.05})[0] == "Wine"


def test_an_answer_that_is_never_overruled_takes_no_extra_step(answer):
    text = '{"v":"2024-11-05"}'
    assert answer(holding(DATE), {text: 0.3, '{"v":"1999-01-01"}': 0.2, '{"v":"May"}': 0.5}) == (
        text,
        len(text),
    )


def test_the_extra_work_is_bounded(answer):
    beliefs = {f'{{"v":"{n} May"}}': 0.1 for n in range(10)}
    text, steps = answer(holding(DATE), beliefs)
    assert len(text) < steps <= len(text) + (MAX_TRIALS + 1) * MAX_TOKENS


def test_a_token_that_the_caller_has_banned_is_not_tried(answer):
    beliefs = {'{"v":"cheque"}': 0.9, '{"v":"transfer"}': 0.02}
    text, _ = answer(holding({"enum": ["card", "transfer"]}), beliefs, bias={ord("t"): -100})
    assert text == '{"v":"card"}'


@pytest.mark.parametrize("budget", range(18, 24))
def test_trials_keep_to_the_budget(answer, budget):
    beliefs = {'{"v": "5 November"}': 0.9, '{"v": "2024-11-05"}': 0.02}
    text, _ = answer(holding(DATE), beliefs, budget)
    assert len(text) <= budget and len(json.loads(text)["v"]) == 10
