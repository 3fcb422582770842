"""Notes how and when each token of a choice came to be written."""

import time
from dataclasses import replace

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import Delta, TokenOrigin, TracedToken
from replicas.request import Delivered


class Trace:
    def __init__(self, vocabulary: Vocabulary, delivered: Delivered) -> None:
        last = delivered.last_traced
        self._vocabulary = vocabulary
        self._step, self._began = (
            (last.step, time.monotonic() - last.seconds) if last else (0, time.monotonic())
        )
        self._sent = len(delivered.thought) + len(delivered.answer)
        self._unsent: list[TracedToken] = []

    def begin_step(self) -> None:
        self._step += 1

    def follow(self, tokens: list[int], prompt_length: int, how: TokenOrigin) -> None:
        """Adds entries for the sequence's new tokens, and drops the entries of rewound ones."""
        first_unsent = prompt_length + self._sent
        del self._unsent[len(tokens) - first_unsent :]
        seconds = time.monotonic() - self._began
        self._unsent += (
            TracedToken(self._vocabulary.spelling(token_id), how, self._step, seconds)
            for token_id in tokens[first_unsent + len(self._unsent) :]
        )

    def attached_to(self, delta: Delta) -> Delta:
        count = len(delta.token_ids)
        sent, self._unsent = self._unsent[:count], self._unsent[count:]
        self._sent += count
        return replace(delta, trace=tuple(sent))
