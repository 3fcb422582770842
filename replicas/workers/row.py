"""Reads a row record for the guide, logprobs and confidence.

A record holds only the best `DRAWN` allowed tokens. When another token is needed, `ResampleNeeded` is raised,
and the position is fed again under a mask of just the remaining candidates. The sampler's noise is keyed by
position, so the second record continues the same ranking.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import inf

import numpy as np

from grammar_cache.guiding.prediction import TokenFilter
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import TokenLogprob
from replicas.ipc.records import DRAWN, NO_TOKEN
from replicas.workers.masks import MaskRows

LEAST_LOGPROB = float(np.finfo(np.float32).min)


class ResampleNeeded(Exception):
    """The position must be sampled again, among `token_ids`."""

    def __init__(self, token_ids: np.ndarray) -> None:
        self.token_ids = token_ids


def drawn_in(record: np.void) -> dict[int, float]:
    """The logits of the record's drawn tokens, in sampling order."""
    drawn = dict(zip(record["drawn_ids"].tolist(), record["drawn_logits"].tolist(), strict=True))
    drawn.pop(NO_TOKEN, None)
    return drawn


def listed_in(record: np.void, count: int) -> Iterator[tuple[int, float]]:
    """The record's `count` likeliest listed tokens, with their logprobs."""
    logprobs = record["listed_logits"][:count].astype(float) - record["listed_log_total"]
    return zip(record["listed_ids"][:count].tolist(), logprobs.tolist(), strict=True)


class SampledRow:
    """One position's record. Most positions need only `sampled`, so the other fields are read lazily."""

    def __init__(
        self,
        records: np.ndarray,
        index: int,
        sampled: int,
        masks: MaskRows,
        mask_row: int,
        bias: Mapping[int, float],
    ) -> None:
        """`mask_row` must keep the mask that was sampled under until `ResampleNeeded` is first raised."""
        if sampled == NO_TOKEN:
            raise RuntimeError("No token can be sampled: the mask is empty or the logits are not finite.")
        self.sampled = sampled
        self._records, self._index, self._bias = records, index, bias
        self._masks, self._mask_row = masks, mask_row

    @property
    def top_token(self) -> int:
        return int(self._records["top_ids"][self._index, 0])

    @cached_property
    def top_logits(self) -> dict[int, float]:
        token_ids, logits = self._record["top_ids"], self._record["top_logits"]
        return dict(zip(token_ids.tolist(), logits.tolist(), strict=True))

    @cached_property
    def log_total(self) -> float:
        return float(self._record["log_total"])

    def logit(self, token_id: int) -> float:
        """Minus infinity for a masked token that is not in `top_logits`."""
        if token_id in self.top_logits:
            return self.top_logits[token_id]
        if token_id not in self._drawn and self._is_undrawn[token_id]:
            raise ResampleNeeded(np.array([token_id]))
        return self._drawn.get(token_id, -inf)

    def logprob(self, token_id: int) -> float:
        return self.logit(token_id) + self._bias.get(token_id, 0) - self.log_total

    def likeliest_allowed(self, count: int) -> list[int]:
        """Reads only the first record, so that the result does not depend on earlier resamples."""
        first = drawn_in(self._record)
        return sorted(first, key=first.__getitem__, reverse=True)[:count]

    def best(self, among: TokenFilter, count: int) -> Iterator[int]:
        """The guide's `Ranking`: up to `count` tokens that pass `among`, in sampling order."""
        token_ids = np.fromiter(self._drawn, np.int64)
        yield from (found := token_ids[among(token_ids)][:count].tolist())
        if len(found) < count:
            undrawn = np.flatnonzero(self._is_undrawn)
            if len(wanted := undrawn[among(undrawn)]):
                raise ResampleNeeded(wanted)

    def token_logprob(self, token_id: int, alternatives: int, vocabulary: Vocabulary) -> TokenLogprob:
        """The logprob among the tokens that the mask allows, before penalties, bias and temperature."""
        chosen = max(self.logit(token_id) - float(self._record["listed_log_total"]), LEAST_LOGPROB)
        listed = listed_in(self._record, alternatives)
        others = (
            TokenLogprob(vocabulary.spelling(each), logprob) for each, logprob in listed if logprob > -inf
        )
        return TokenLogprob(vocabulary.spelling(token_id), chosen, tuple(others))

    def add_resample(self, asked: np.ndarray, record: np.void) -> None:
        drawn = drawn_in(record)
        self._drawn |= drawn
        self._is_undrawn[asked if len(drawn) < DRAWN else list(drawn)] = False

    @cached_property
    def _record(self) -> np.void:
        record: np.void = self._records[self._index]
        return record

    @cached_property
    def _drawn(self) -> dict[int, float]:
        return drawn_in(self._record)

    @cached_property
    def _is_undrawn(self) -> np.ndarray:
        """For each token, whether the mask allows it and no record has held it yet."""
        is_undrawn = self._masks.unpacked(self._mask_row)
        is_undrawn[list(self._drawn) if len(self._drawn) == DRAWN else slice(None)] = False
        return is_undrawn
