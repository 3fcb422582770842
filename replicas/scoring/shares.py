"""From labels' scores to a probability for each."""

from collections import Counter
from math import exp, fsum, log

from replicas.scoring.labels import Scores


def shares_of(labels: Scores) -> list[float]:
    """They add up to 1: it is taken for granted that the model answers with one of them.

    Labels that were given up after the same start divide its probability evenly.
    """
    starts = [tuple(token.token_id for token in label) for label in labels]
    counts = Counter(starts)
    totals = [
        fsum(token.logprob for token in label) - log(counts[start])
        for label, start in zip(labels, starts, strict=True)
    ]
    best = max(totals)
    whole = fsum(exp(total - best) for total in totals)
    return [exp(total - best) / whole for total in totals]
