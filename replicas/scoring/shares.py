"""From labels' scores to a probability for each."""

from collections.abc import Sequence
from math import exp, fsum

from replicas.events import TokenLogprob


def shares_of(labels: Sequence[Sequence[TokenLogprob]]) -> list[float]:
    """They add up to 1: it is taken for granted that the model answers with one of them."""
    totals = [fsum(token.logprob for token in label) for label in labels]
    best = max(totals)
    whole = fsum(exp(total - best) for total in totals)
    return [exp(total - best) / whole for total in totals]
