"""Chooses the probability from which a field needs no review, by the method called Learn then Test.

Thresholds are tested in turn, from strict to lenient, each with an exact binomial test of "more than
`max_error` of the fields above it are wrong". Stopping at the first that fails keeps the level of the whole.
"""

from math import ceil

import numpy as np
from scipy import stats

from gramserve.batch.errors import BatchError

_CANDIDATES = 40
_MORE_ROWS = np.geomspace(1.2, 100, 60)


class Thresholds:
    def __init__(self, rows: np.ndarray, probabilities: np.ndarray, is_right: np.ndarray) -> None:
        """For each field: its row, its probability from a fit without that row, and whether it is right."""
        self._row_count = int(rows.max()) + 1
        self._values = np.unique(
            np.quantile(probabilities, np.arange(_CANDIDATES) / _CANDIDATES, method="lower")
        )[::-1]
        passed = probabilities >= self._values[:, None]
        fields = np.array([np.bincount(rows, each) for each in passed])
        errors = np.array([np.bincount(rows, each & ~is_right) for each in passed])
        self._rows = (fields > 0).sum(axis=1)
        self._sizes = fields.sum(axis=1) / _design_effects(fields, errors)
        self._error_rates = errors.sum(axis=1) / fields.sum(axis=1)
        self._expected_rates = passed @ (1 - probabilities) / fields.sum(axis=1)

    def choose(self, max_error: float, level: float) -> float:
        if (threshold := self._most_lenient(max_error, level)) is not None:
            return threshold
        promise = f"that at most {100 * max_error:g}% of the unreviewed fields are wrong"
        # The strictest thresholds have few fields, whose rate alone would be too hopeful.
        rates = (self._error_rates + self._expected_rates) / 2
        enough = (each for each in _MORE_ROWS if self._p_values(rates, max_error, each).min() <= 1 - level)
        if scale := next(enough, None):
            needed = 10 * ceil(scale * self._row_count / 10)
            advice = f"About {needed:,} would do."
        else:
            least = ceil(np.log(1 - level) / np.log(1 - max_error))
            advice = f"That takes at least {least}, and even the surest fields seem {rates.min():.0%} wrong."
        looser = (each / 100 for each in range(ceil(100 * max_error), 50))
        possible = next((each for each in looser if self._most_lenient(each, level) is not None), None)
        advice += f" The rows that you have are enough for --max-error {possible:g}." if possible else ""
        raise BatchError(f"{self._row_count} labelled rows cannot promise {promise}. {advice}")

    def _most_lenient(self, max_error: float, level: float) -> float | None:
        # Start at the most promising threshold: stricter ones would fail for having too few fields.
        start = int(self._p_values(self._expected_rates, max_error).argmin())
        passes = self._p_values(self._error_rates, max_error)[start:] <= 1 - level
        count = len(passes) if passes.all() else int(passes.argmin())
        return float(self._values[start + count - 1]) if count else None

    def _p_values(self, error_rates: np.ndarray, max_error: float, scale: float = 1) -> np.ndarray:
        """The binomial tail for fractional sizes, bounded so that many fields cannot offset few rows."""
        sizes = self._sizes * scale
        tails = stats.beta.sf(max_error, error_rates * sizes + 1, np.maximum((1 - error_rates) * sizes, 1e-9))
        p_values: np.ndarray = np.maximum(tails, (1 - max_error) ** (self._rows * scale))
        return p_values


def _design_effects(fields: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each threshold's design effect: how many correlated fields count as one independent sample."""
    counts = fields.sum(axis=1)
    rates = errors.sum(axis=1) / counts
    by_rows = ((errors - rates[:, None] * fields) ** 2).sum(axis=1)
    effects: np.ndarray = np.maximum(by_rows / np.maximum(counts * rates * (1 - rates), 1e-9), 1)
    return effects
