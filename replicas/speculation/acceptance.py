"""A moving average of the acceptance rate of each kind of guess."""

from collections import defaultdict
from typing import NamedTuple

_FIRST_RATE = 0.8
_LEARNING_RATE = 0.04


class Guess(NamedTuple):
    text: str
    kind: str
    """Guesses of one kind share an acceptance rate."""


class AcceptanceRates:
    def __init__(self) -> None:
        self._rates: defaultdict[str, float] = defaultdict(lambda: _FIRST_RATE)

    def of(self, kind: str) -> float:
        return self._rates[kind]

    def learn(self, kind: str, was_right: bool) -> None:
        self._rates[kind] += _LEARNING_RATE * (was_right - self._rates[kind])
