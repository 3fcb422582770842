"""A scripted model that loops, or that repeats itself for a good reason."""

import json

import numpy as np
import pytest

from grammar_cache.guiding.expected_repeats import ExpectedRepeats
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.walk import walk

BUDGET = 1000
LAST_FIELD = '"count": 7}'


def schema_of(**keywords):
    properties = {"codes": keywords, "count": {"type": "integer"}}
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def answer(author):
    def write(value, prompt="Name the codes.", **keywords):
        """The model wants `value`, and then the last field however that value ends."""
        writer = author(schema_of(**keywords))
        wanted = writer.preferring(f'{{"codes": {json.dumps(value)}, {LAST_FIELD}')
        guide, delivered, steps = Guide(writer.loaded, BUDGET, ExpectedRepeats(prompt, BUDGET)), [], []

        def preference(token_ids):
            assert token_ids[: len(delivered)] == delivered, "delivered tokens were taken back"
            delivered[:] = token_ids[: guide.state.certain]
            steps.append(len(token_ids) - guide.state.certain)
            return wanted(token_ids)

        written = json.loads(walk(guide, writer.vocabulary, preference, BUDGET).text)
        assert written["count"] == 7
        return written["codes"], guide.state.intervention, steps

    return write


ROW = {"name": "Bolt", "size": 4}
LOOPS = {
    "equal items": (["fog", *["rain"] * 200], ["fog", "rain"]),
    "counting items": (["flu", *(f"J44.{n}" for n in range(11, 99))], ["flu", "J44.11"]),
    "numbers": (list(range(1200, 1500, 2)), [1200]),
    "a cycle": (["fog", *["rain", "hail", "snow"] * 60], ["fog", "rain", "hail", "snow"]),
    "objects": ([ROW | {"id": n} for n in range(60)], [ROW | {"id": 0}]),
    "an inner array": ([["a"], ["rain"] * 200], [["a"], ["rain"]]),
    "a sentence": ("Calm. " + "The tide is high. " * 90, "Calm. The tide is high"),
    "counting words": (" ".join(f"step {n}," for n in range(1, 200)), "step 1,"),
    "no spaces": ("1" + "0" * 900, "1" + "0" * 11),
    "escapes": ("End" + "\n" * 400, "End\n"),
    "other scripts": ("終わり" + "😀 " * 200, "終わり😀"),
}


@pytest.mark.parametrize(("value", "kept"), LOOPS.values(), ids=LOOPS)
def test_a_loop_is_left_without_its_repeats_and_the_next_field_is_written(answer, value, kept):
    codes, intervention, steps = answer(value)
    assert (codes.rstrip(".") if isinstance(codes, str) else codes, intervention) == (kept, "closed_early")
    assert len(steps) < 130


CALLED_FOR = {
    "a count in words": ([ROW] * 40, "Give forty equal rows.", {}),
    "a count in digits": (["rain"] * 120, "Gib 120 Zeilen aus.", {}),
    "a range": (list(range(1, 51)), "List the numbers 1 to 50", {}),
    "years": (list(range(1990, 2025)), "Years from 1990 through 2024?", {}),
    "times": ("ha " * 100, "Say ha a hundred times", {}),
    "days": ([f"2025-03-{n:02}" for n in range(1, 32)], "List each day of March.", {}),
    "copied rows": ([ROW] * 40, "Stock:\n" + "Bolt|4\n" * 40, {}),
    "copied numbers": (list(range(700, 760)), " ".join(f"#{n}" for n in range(700, 760)), {}),
    "a label for each line": ([True] * 30, "Is it a word?\n" + "\n".join("abcdefghij" * 3), {}),
    "a dash": (list(range(1, 51)), "List 1\u201350", {}),
    "a limit": (list(range(2, 60, 2)), "Even numbers less than sixty.", {}),
    "a countdown": (list(range(30, -1, -1)), "A countdown, please.", {}),
    "seats": ([f"A{n}" for n in range(1, 25)], "Seats A1-A24 are booked.", {}),
    "slots": ([f"{n // 2:02}:{n % 2 * 30:02}" for n in range(18, 35)], "Slots, 9:00 to 17:00.", {}),
    "quarters": ([{"quarter": f"Q{n}", "amount": 75, "currency": "USD"} for n in range(1, 5)], "Split.", {}),
    "a matrix": ([[int(i == j) for j in range(12)] for i in range(12)], "The 12x12 identity.", {}),
    "maxItems": (list(range(1, 32)), "Go.", {"maxItems": 31}),
    "minItems": (["rain"] * 60, "Go.", {"minItems": 60}),
    "minLength": ("la " * 100, "Go.", {"minLength": 300}),
    "unsteady numbers": ([n * n % 97 for n in range(60)], "Go.", {}),
    "a few equal items": ([0, 0, 0, 0, 0], "Go.", {}),
}


@pytest.mark.parametrize(("value", "prompt", "keywords"), CALLED_FOR.values(), ids=CALLED_FOR)
def test_repetition_that_is_called_for_is_left_alone_and_streamed(answer, value, prompt, keywords):
    codes, intervention, held_back = answer(value, prompt, **keywords)
    assert (codes, intervention) == (value, None) and max(held_back) < 100


def test_a_loop_past_what_was_asked_for_keeps_that_much(answer):
    assert answer(["rain"] * 200, "Give twenty-five rows.")[:2] == (["rain"] * 25, "closed_early")


def test_a_model_that_loops_in_every_value_does_not_get_its_budget_many_times_over(author, byte_vocabulary):
    writer, steps = (
        author({"type": "array", "items": {"type": "string"}, "minItems": 30}, byte_vocabulary),
        [],
    )
    liking = np.zeros(270)
    liking[list(b'a",')] = 3, 2, 1
    guide = Guide(writer.loaded, 600, ExpectedRepeats("", 600))
    answer = walk(guide, byte_vocabulary, lambda _: steps.append(1) or liking, 600)
    assert len(json.loads(answer.text)) >= 30 and len(steps) < 2 * 600
