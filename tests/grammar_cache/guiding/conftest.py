import json

import numpy as np
import pytest
import torch
import xgrammar

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.prediction import ranking_by
from grammar_cache.guiding.walk import at_random, walk
from grammar_cache.tokens.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def small_vocabulary():
    """Every byte and a few JSON tokens, so that random walks reach structure rather than long strings."""
    words = [
        '{"',
        '":',
        '",',
        '"}',
        '","',
        '":"',
        "},",
        "],",
        "[[",
        "]]",
        "true",
        "null",
        "  ",
        "12",
        "é",
        "ab",
    ]
    tokens = (*(bytes([byte]) for byte in range(256)), *(word.encode() for word in words), b"\xf0\x9f", b"")
    return Vocabulary(tokens, {len(tokens) - 1: "<end>"}, (len(tokens) - 1,), adds_prefix_space=False)


class WholeRow:
    """A `Likelihood` from all of a row's logits, which it masks with the guide's next mask."""

    def __init__(self, guide, logits, bias=None):
        bitmask = xgrammar.allocate_token_bitmask(1, len(logits))
        guide.fill_mask(bitmask, 0)
        allowed = np.unpackbits(bitmask.numpy().view(np.uint8), count=len(logits), bitorder="little")
        self.masked = np.where(allowed, logits, -np.inf)
        top = torch.tensor(logits).topk(8)
        self.top_logits = dict(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        self.top_token = next(iter(self.top_logits))
        self._log_total, self._bias = np.logaddexp.reduce(logits), bias or {}

    def logprob(self, token_id):
        return (
            self.top_logits.get(token_id, self.masked[token_id])
            + self._bias.get(token_id, 0)
            - self._log_total
        )

    def likeliest_allowed(self, count):
        return ranking_by(self.masked)(lambda token_ids: token_ids >= 0, count)

    def given_to(self, guide):
        return guide.advance(int(self.masked.argmax()), ranking_by(self.masked), self)


class Author:
    """Writes answers under one constraint, with no model."""

    def __init__(self, constraint, vocabulary):
        constraint = Schema(json.dumps(constraint)) if isinstance(constraint, dict) else constraint
        compiled = compile_constraint(constraint, vocabulary)
        self.min_budget = compiled.verdict.min_budget
        self.vocabulary = vocabulary
        self.loaded = LoadedConstraint.unpack(compiled, vocabulary)

    def write(self, preference, budget, bounded=True):
        self.guide = Guide(self.loaded, budget if bounded else None)
        return walk(self.guide, self.vocabulary, preference, budget)

    def at_random(self, seed, budget, bias=0.0):
        return self.write(at_random(self.vocabulary, seed, bias), budget)

    def wanting(self, text, budget=200, bounded=True):
        return self.write(self.preferring(text), budget, bounded)

    def preferring(self, text):
        """A model that says `text` in the longest tokens. Thrown off it, it picks up wherever it can."""
        tokens, wanted = self.vocabulary.tokens, text.encode()
        ids = {token: token_id for token_id, token in enumerate(tokens) if token}
        habit = np.array(
            [3.0 * (t in (b'"', b"}", b"]")) + 2 * (t == b",") + t.isalnum() - len(t) for t in tokens]
        )

        def preference(token_ids):
            written, scores = b"".join(tokens[i] for i in token_ids), habit.copy()
            if wanted.startswith(written):
                rest = wanted[len(written) :]
            else:
                tails = (written[-size:] for size in range(12, 2, -1))
                rest = next((wanted.rpartition(tail)[2] for tail in tails if tail in wanted), b"")
            for size in range(1, min(len(rest), 20) + 1):
                if rest[:size] in ids:
                    scores[ids[rest[:size]]] = 100 + size
            scores[self.vocabulary.eos_ids[0]] = 50
            return scores

        return preference


@pytest.fixture
def author(vocabulary):
    return lambda constraint, vocabulary=vocabulary: Author(constraint, vocabulary)
