"""Writes an answer with no model, to vet a constraint and to test and time the guide."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import xgrammar

from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.outcome import Accept, End, Rewind
from grammar_cache.guiding.prediction import ranking_by
from grammar_cache.tokens.vocabulary import Vocabulary

Preference = Callable[[list[int]], np.ndarray]
"""Stands in for a model: scores every token, given the tokens so far."""


class Walk(NamedTuple):
    token_ids: list[int]
    text: str
    ended: bool


def at_random(vocabulary: Vocabulary, seed: int, bias: np.ndarray | float = 0.0) -> Preference:
    random = np.random.default_rng(seed)
    size = len(vocabulary.tokens)
    noise = _noise(2 * size)
    return lambda _: noise[(start := random.integers(size)) : start + size] + bias


@cache
def _noise(size: int) -> np.ndarray:
    """A window onto one long row of Gumbel noise is as good as fresh noise, and far cheaper."""
    return np.random.default_rng(0).gumbel(size=size).astype(np.float32)


def walk(guide: Guide, vocabulary: Vocabulary, preference: Preference, max_tokens: int) -> Walk:
    size = len(vocabulary.tokens)
    bitmask = xgrammar.allocate_token_bitmask(1, size)
    token_ids: list[int] = []
    ended = guide.state.must_end
    while not ended and (len(token_ids) < max_tokens or guide.is_bounded):
        guide.fill_mask(bitmask, 0)
        allowed = np.unpackbits(bitmask.numpy().view(np.uint8), count=size, bitorder="little")
        scores = np.where(allowed, preference(token_ids), -np.inf)
        match outcome := guide.advance(int(scores.argmax()), ranking_by(scores)):
            case Accept(token_id):
                token_ids.append(token_id)
            case Rewind(length):
                del token_ids[length:]
        ended = isinstance(outcome, End) or guide.state.must_end
    return Walk(token_ids, b"".join(vocabulary.tokens[i] for i in token_ids).decode(errors="ignore"), ended)
