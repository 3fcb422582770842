"""From labels' scores to a probability for each."""

from collections import Counter
from collections.abc import Sequence
from math import exp, fsum, log
from statistics import fmean

from replicas.confidence.label_scores import Scores


def shares_of(labels: Scores, lengths: Sequence[int] = ()) -> list[float]:
    """Each label's probability, normalised to sum to 1: the model is assumed to answer with one of the
    labels.

    A label with fewer scores than its `lengths` entry was pruned. It splits its prefix's probability with the
    other pruned labels that have that prefix, and its remaining tokens get the mean logprob of the fully
    scored labels' remainders.
    """
    logprobs = [[token.logprob for token in label] for label in labels]
    totals = list(map(fsum, logprobs))
    given_up = [index for index, length in enumerate(lengths) if len(labels[index]) < length]
    whole = [each for index, each in enumerate(logprobs) if index not in given_up]
    starts = {index: tuple(token.token_id for token in labels[index]) for index in given_up}
    counts = Counter(starts.values())
    for index, start in starts.items():
        totals[index] += fmean(fsum(each[len(start) :]) for each in whole) - log(counts[start])
    best = max(totals)
    mass = fsum(exp(total - best) for total in totals)
    return [exp(total - best) / mass for total in totals]
