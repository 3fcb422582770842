"""Fits a calibration to judged fields, by logistic regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from gramserve.batch.errors import BatchError
from gramserve.calibration import features_of, probability_of
from gramserve.evaluation.judging import JudgedEntry
from gramserve.evaluation.threshold import Thresholds

_FOLDS = 10
_ANCHORS = [({"constant": 1.0}, True), ({"constant": 1.0}, False)]
"""Two dummy samples, one right and one wrong, so that the fit exists even if every real field is right."""


class Fit(NamedTuple):
    weights: dict[str, float]
    thresholds: Thresholds
    probabilities: np.ndarray
    """Each field's cross-validated probability, from a fit that did not see its row."""
    is_right: np.ndarray


def fit(rows: Sequence[Sequence[JudgedEntry]]) -> Fit:
    if not (rows := [row for row in rows if row]):
        raise BatchError("No row has a whole answer to calibrate on.")
    numbers = np.array([number for number, row in enumerate(rows) for _ in row])
    entries = [each for row in rows for each in row]
    probabilities = np.empty(len(entries))
    for fold in range(min(_FOLDS, len(rows))):
        is_held_out = numbers % _FOLDS == fold
        weights = _weights([entries[at] for at in np.flatnonzero(~is_held_out)])
        probabilities[is_held_out] = [
            probability_of(entries[at].entry, weights) for at in np.flatnonzero(is_held_out)
        ]
    is_right = np.array([not each.errors for each in entries])
    return Fit(_weights(entries), Thresholds(numbers, probabilities, is_right), probabilities, is_right)


def _weights(entries: Sequence[JudgedEntry]) -> dict[str, float]:
    """The L2 penalty shrinks each field's own weights, which draws the field towards the shared ones."""
    features, is_right = zip(
        *_ANCHORS, *((features_of(each.entry), not each.errors) for each in entries), strict=True
    )
    names = DictVectorizer()
    regression = LogisticRegression(fit_intercept=False, max_iter=1000).fit(
        names.fit_transform(features), is_right
    )
    return dict(zip(names.feature_names_, regression.coef_[0].tolist(), strict=True))
