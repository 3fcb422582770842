"""The sampling state of a sequence, and the keys of its noise."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from replicas.ipc.records import Listing
from replicas.request import Sampling
from replicas.scheduling.sequence import Sequence


@dataclass(frozen=True, eq=False)
class Draw:
    """The sampling settings of one of a request's `n` choices."""

    sampling: Sampling
    seed: int
    choice: int
    prompt_length: int
    listing: Listing | None = None

    @cached_property
    def is_plain(self) -> bool:
        """Whether sampling is greedy on the raw logits, with no penalty or bias."""
        return self.sampling.is_greedy and not (self.sampling.has_penalties or self.sampling.logit_bias)

    @cached_property
    def noise_seed(self) -> int:
        return int.from_bytes(hashlib.blake2b(f"{self.seed}/{self.choice}".encode(), digest_size=8).digest())

    @cached_property
    def bias(self) -> tuple[np.ndarray, np.ndarray]:
        """Token ids, and what is added to their logits."""
        bias = self.sampling.logit_bias
        return np.fromiter(bias, np.int64), np.fromiter(bias.values(), np.float32)


class DrawnRow(NamedTuple):
    """One row of logits, for the token that follows `sequence.tokens` and `drafted`."""

    row: int
    draw: Draw
    sequence: Sequence
    drafted: tuple[int, ...] = ()


def noise_keys(rows: list[DrawnRow]) -> np.ndarray:
    """Each row's noise key: SplitMix64 of the seed, the choice and the position, and of nothing else."""
    seeds = np.array([each.draw.noise_seed for each in rows], np.uint64)
    written = [len(each.sequence.tokens) + len(each.drafted) - each.draw.prompt_length for each in rows]
    bits = seeds + np.array(written, np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    keys: np.ndarray = ((bits ^ bits >> 31) >> 1).astype(np.int64)
    return keys
