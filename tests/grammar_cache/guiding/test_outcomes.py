"""What the guide tells its caller, token by token."""

import numpy as np
import pytest

from grammar_cache.constraint import Regex
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.outcome import Accept, End, Rewind
from grammar_cache.guiding.prediction import ranking_by


@pytest.fixture
def outcomes(author, small_vocabulary):
    """Samples each character of `text`, with "$" for the end. `second` is the runner-up each time."""

    def run(constraint, text, second="0", max_tokens=None):
        guide = Guide(author(constraint, small_vocabulary).loaded, max_tokens)
        scores = np.zeros(len(small_vocabulary.tokens))
        scores[ord(second)] = 1
        token_ids = [small_vocabulary.eos_ids[0] if each == "$" else ord(each) for each in text]
        return [guide.advance(token_id, ranking_by(scores)) for token_id in token_ids]

    return run


def accepted(text):
    return [Accept(ord(character)) for character in text]


def test_a_valid_answer_is_accepted_to_its_end(outcomes, small_vocabulary):
    assert outcomes(Regex("a+"), "aa$") == [*accepted("aa"), End(small_vocabulary.eos_ids[0])]


def test_a_refused_token_gives_way_to_the_runner_up(outcomes):
    assert outcomes({"type": "string", "maxLength": 2}, '"abc', second='"') == accepted('"ab"')


def test_a_value_that_fails_its_check_is_rewound_and_its_last_token_barred(outcomes):
    schema = {"type": "array", "items": {"type": "integer", "multipleOf": 12}}
    assert outcomes(schema, "[25]5]", second="4") == [*accepted("[25"), Rewind(2), *accepted("4]")]


def test_a_token_that_leaves_no_room_gives_way_to_the_ending(outcomes):
    assert outcomes(Regex("a+!"), "aaa", max_tokens=3) == accepted("aa!")
