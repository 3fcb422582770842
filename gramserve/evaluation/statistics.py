"""Accuracy with confidence intervals, clustered by row, since a row's fields tend to be wrong together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_TAILS = (0.025, 0.975)


class Share(NamedTuple):
    value: float
    low: float
    high: float


def share_of(counts: np.ndarray) -> Share | None:
    """`counts` has, for each row, the number of right values and the number of all values.

    The interval is Clopper-Pearson's for the effective sample size, as Korn and Graubard define it.
    """
    if not len(counts := counts[counts[:, 1] > 0]):
        return None
    share, variance = _ratio(counts), float(np.sum(_residuals(counts) ** 2))
    size = min(share * (1 - share) / variance, counts[:, 1].sum()) if variance > 1e-12 else len(counts)
    right, wrong = share * size, (1 - share) * size
    low = stats.beta.ppf(_TAILS[0], right, wrong + 1) if right else 0
    return Share(share, float(low), float(stats.beta.ppf(_TAILS[1], right + 1, wrong) if wrong else 1))


def difference(counts: np.ndarray, baseline: np.ndarray) -> Share | None:
    """The paired difference of two runs on the same rows. Pairing cancels each row's difficulty."""
    if len(counts) < 2 or not (counts[:, 1].any() and baseline[:, 1].any()):
        return None
    gain, rows = _ratio(counts) - _ratio(baseline), len(counts)
    variance = np.sum((_residuals(counts) - _residuals(baseline)) ** 2) * rows / (rows - 1)
    margin = float(stats.t.ppf(_TAILS[1], rows - 1) * np.sqrt(variance))
    return Share(gain, gain - margin, gain + margin)


def auroc(scores: ArrayLike, is_right: np.ndarray) -> float:
    """The chance that a right field scores above a wrong one. A tie counts half."""
    right, wrong = np.asarray(scores)[is_right], np.asarray(scores)[~is_right]
    return float(stats.mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong)))


def calibration_error(probabilities: ArrayLike, is_right: np.ndarray, bins: int = 10) -> float:
    """The expected calibration error: the gap between probability and accuracy, weighted over equal bins."""
    scores = np.asarray(probabilities)
    gaps = np.bincount(np.minimum(scores * bins, bins - 1).astype(int), weights=scores - is_right)
    return float(np.abs(gaps).sum() / len(scores))


def _ratio(counts: np.ndarray) -> float:
    return float(counts[:, 0].sum() / counts[:, 1].sum())


def _residuals(counts: np.ndarray) -> np.ndarray:
    """Each row's residual in the ratio estimator. Their squares add up to its variance."""
    pulls: np.ndarray = (counts[:, 0] - _ratio(counts) * counts[:, 1]) / counts[:, 1].sum()
    return pulls
