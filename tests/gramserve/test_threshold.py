"""The promise holds in as many samples as its level says, for populations whose true error rate is known."""

from contextlib import suppress

import numpy as np
import pytest

from gramserve.batch.errors import BatchError
from gramserve.evaluation.statistics import auroc, calibration_error, share_of
from gramserve.evaluation.threshold import Thresholds

ROWS, FIELDS = 100, 8
NUMBERS = np.repeat(np.arange(ROWS), FIELDS)


@pytest.mark.parametrize("spoilt", [0, 0.03, 0.07])
def test_the_promise_holds_though_whole_rows_go_wrong_unnoticed(spoilt):
    """A field is right with its probability, which is even over 0.7 to 1, unless its row is `spoilt`."""
    chance, rates = np.random.default_rng(0), []
    for _ in range(300):
        probabilities = chance.uniform(0.7, 1, ROWS * FIELDS)
        is_right = (chance.random(ROWS * FIELDS) < probabilities) & (chance.random(ROWS) >= spoilt)[NUMBERS]
        with suppress(BatchError):
            threshold = Thresholds(NUMBERS, probabilities, is_right).choose(0.1, 0.9)
            rates.append(1 - (1 - spoilt) * (threshold + 1) / 2)
    assert sum(rate > 0.1 for rate in rates) <= 0.12 * 300
    assert spoilt or (len(rates) > 270 and np.mean(rates) > 0.06)


def test_many_fields_make_up_for_no_rows():
    numbers = np.repeat(np.arange(20), 100)
    with pytest.raises(BatchError, match=r"20 labelled rows.*About 50 would do.*--max-error 0.11"):
        Thresholds(numbers, np.full(2000, 0.999), np.ones(2000, bool)).choose(0.05, 0.9)


def test_an_interval_counts_rows_whose_fields_go_together_once():
    assert share_of(np.array([[1, 1]] * 8 + [[0, 1]] * 2)) == pytest.approx((0.8, 0.4439, 0.9748), abs=1e-4)
    assert share_of(np.array([[9, 9]] * 8 + [[0, 9]] * 2)) == pytest.approx((0.8, 0.4439, 0.9748), abs=1e-4)


def test_auroc_and_calibration_error():
    is_right = np.array([True, True, False, False])
    assert auroc([0.9, 0.5, 0.5, 0.1], is_right) == 3.5 / 4
    assert calibration_error([0.9, 0.5, 0.5, 0.1], is_right) == pytest.approx(0.05)
