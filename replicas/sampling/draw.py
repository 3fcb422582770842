"""What a sequence's rows of logits are sampled for."""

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
    """One choice of a request."""

    sampling: Sampling
    seed: int
    choice: int
    prompt_length: int
    listing: Listing | None = None

    @cached_property
    def is_plain(self) -> bool:
        """Whether its tokens are drawn in the order of their logits."""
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
    """One row of logits: that for the token after a sequence's known ones and `drafted`."""

    row: int
    draw: Draw
    sequence: Sequence
    drafted: tuple[int, ...] = ()


def noise_keys(rows: list[DrawnRow]) -> np.ndarray:
    """They depend only on the seed, the choice and the position. This is SplitMix64, at that position."""
    seeds = np.array([each.draw.noise_seed for each in rows], np.uint64)
    written = [len(each.sequence.tokens) + len(each.drafted) - each.draw.prompt_length for each in rows]
    bits = seeds + np.array(written, np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    keys: np.ndarray = ((bits ^ bits >> 31) >> 1).astype(np.int64)
    return keys
