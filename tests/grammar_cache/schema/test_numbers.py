import json
import math
import operator
import sys
from decimal import Decimal
from fractions import Fraction
from random import Random

import pytest

from benchmarks.judge import is_valid
from grammar_cache.errors import ConstraintError
from tests.grammar_cache.schema.harness import DRAFT_4, Lowered

COMPARISONS = {
    "minimum": operator.ge,
    "exclusiveMinimum": operator.gt,
    "maximum": operator.le,
    "exclusiveMaximum": operator.lt,
}


def random_number(random):
    kinds = [
        random.randint(-120, 120),
        round(random.uniform(-20, 20), random.randint(0, 3)),
        random.uniform(-1, 1) * 10.0 ** random.randint(-25, 25),
        random.choice([1, -1]) * (2 ** random.choice([53, 63, 64, 80]) + random.randint(-2, 2)),
        random.choice([0, 0.0, 5e-324, 1.7976931348623157e308, -1.7976931348623157e308, 1e22, 1e23]),
    ]
    return random.choices(kinds, [3, 3, 2, 1, 1])[0]


def numbers_near(number):
    doubles = [float(number), math.nextafter(number, math.inf), math.nextafter(number, -math.inf)]
    integers = [int(number) + offset for offset in (-1, 0, 1)]
    return [near for near in doubles + integers if abs(near) <= sys.float_info.max]


@pytest.mark.parametrize("seed", range(100))
def test_bounds_hold_exactly_and_for_doubles(seed):
    random = Random(seed)
    bounds = {name: random_number(random) for name in random.sample(list(COMPARISONS), random.randint(1, 2))}
    schema = {"type": random.choice(["number", "number", "integer"]), **bounds}
    numbers = [near for each in [*bounds.values(), random_number(random)] for near in numbers_near(each)]

    def is_within(text):
        return is_valid(text, schema) and all(
            COMPARISONS[name](Fraction(text), Fraction(repr(bound))) for name, bound in bounds.items()
        )

    try:
        lowered = Lowered(schema)
    except ConstraintError:
        assert not any(is_within(repr(number)) for number in numbers), schema
        return
    for number in numbers:
        digits = format(Decimal(repr(number)), "f")
        for text in (repr(number), digits, f"{digits}0000000001", f"{number:.19e}", f"{digits}e-1"):
            if lowered.reads(text):
                assert is_within(text) and lowered.last_check.passes(text), (schema, text)
        is_plain = isinstance(number, int) or (schema["type"] == "number" and number)
        if is_plain and abs(number) < 2**53 and is_within(repr(number)):
            assert lowered.accepts(number), (schema, number)


@pytest.mark.parametrize("seed", range(60))
def test_a_range_that_holds_a_multiple_is_served_with_a_sound_witness(seed):
    random = Random(seed)
    step = random.choice([0.1, 0.01, 0.07, 2.5, 1.5e-7, 1e-30, 7, 12.0, 10**25, 1e30, 123.456])
    exact = Fraction(repr(step)) * random.randint(-(10 ** random.randint(0, 9)), 10 ** random.randint(0, 9))
    multiple = int(exact) if exact.denominator == 1 else float(exact)
    reach = step * random.choice([0, 0, 1, 40])
    schema = {"type": "number", "multipleOf": step, "minimum": multiple - reach, "maximum": multiple + reach}
    try:
        lowered = Lowered(schema)
    except ConstraintError:
        assert not is_valid(json.dumps(multiple), schema), schema
        return
    assert not lowered.bad_witnesses(), schema
    assert lowered.accepts(multiple) == is_valid(json.dumps(multiple), schema), schema


def test_every_price_can_be_written():
    lowered = Lowered({"type": "number", "multipleOf": 0.01, "minimum": 0})
    assert all(lowered.reads(f"{cents / 100:.2f}") for cents in range(1001))


@pytest.mark.parametrize("step", [1, 0.1, 0.01, 1e-7, 1e-21, 1e-25, 0.05, 2.5, 3])
def test_what_is_accepted_is_a_multiple_however_it_is_spelled(step):
    random, schema = Random(0), {"multipleOf": step}
    lowered = Lowered(schema)
    for _ in range(150):
        number = Decimal(random.randrange(10 ** random.choice([1, 3, 20]))).scaleb(random.randint(-28, 18))
        for text in (f"{number:f}", f"{number:e}", repr(float(number))):
            if lowered.reads(text):
                assert is_valid(text, schema) and lowered.last_check.passes(text), text
        if 1e-30 < number < 1e300 and step % 1 and is_valid(repr(float(number)), schema):
            assert lowered.accepts(float(number)), number


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"type": "integer"}, [str(2**64), "-" + "9" * 80], ["9" * 81, "01", "1.0", "1e2", "+1"]),
        ({"type": "number"}, ["0." + "3" * 22, "-1.5E+10", "5e-324", "1e308"], ["0." + "3" * 23, "1.", ".5"]),
        ({"type": "number"}, ["1.7976931348623157e+308"], ["1.8e308", "1e999", "NaN", "Infinity"]),
        ({"const": 2**70 + 1}, [str(2**70 + 1)], [str(2**70), repr(float(2**70))]),
        ({"const": 2.0}, ["2", "2.0"], ["2.5"]),
        ({"enum": [0.5, 1, [-3]]}, ["1", "1.0", "[-3]", "[-3.0]"], ["1.00", "1.5"]),
        ({"enum": [1], "type": "integer"}, ["1"], ["1.0"]),
        ({"enum": [1], "$schema": DRAFT_4}, ["1"], ["1.0"]),
        ({"type": "integer", "minimum": 10**30}, [str(10**30)], [str(10**30 - 1)]),
        ({"type": "integer", "multipleOf": 10**25, "minimum": 1}, [str(10**25)], ["0"]),
        ({"multipleOf": 0.1}, ["0.3", "0.500", "3", "3e-1", "1e+22"], ["0.25", "2.00000000000000000001e-1"]),
        ({"multipleOf": 0.5}, ["4.50", "4.0"], ["4.55", "4.6", "4.5" + "0" * 22]),
        ({"multipleOf": 1e-8}, ["1e-08", "1.5e-07"], ["1.5e-08", "1e-09"]),
        ({"multipleOf": 0.1, "enum": [0.25, 0.3]}, ["0.3"], ["0.25"]),
        ({"oneOf": [{"multipleOf": 0.1}, {"maximum": 1}]}, ["0.35", "1.1"], ["0.3", "1.1" + "0" * 19 + "1"]),
        ({"contains": {"multipleOf": 0.1}}, ["[0.3,0.30000000000000000001]"], ["[0.30000000000000000001]"]),
        ({"not": {"multipleOf": 0.3}}, ["0.4", "100000000000000000000"], ["0.6", "0.9"]),
        ({"not": {"multipleOf": 0.1}}, ["0.25"], ["0.2", "0.3", "0.30000000000000000001"]),
    ],
)
def test_how_numbers_may_be_written(schema, accepted, rejected):
    assert list(filter(Lowered(schema).reads, accepted + rejected)) == accepted
