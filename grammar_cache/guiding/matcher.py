"""Keeps an xgrammar matcher in step with one answer, to fill its bitmasks."""

from collections.abc import Iterable

import torch
import xgrammar

from grammar_cache.compile.masks import new_matcher
from grammar_cache.errors import InvalidAnswerError


class Matcher:
    """The matcher may be ahead of the answer by the tokens of a draft."""

    def __init__(self, masks: xgrammar.CompiledGrammar, skips_space: bool) -> None:
        self._token_ids: list[int] = []
        self._matcher = new_matcher(masks, skips_space)

    def follow(self, keep: int, token_ids: Iterable[int]) -> None:
        """Keeps the first `keep` accepted tokens, then moves to the end of `token_ids`."""
        accepted = self._token_ids
        for token_id in token_ids:
            if keep == len(accepted) or accepted[keep] != token_id:
                self._rewind(keep)
                self.take(token_id)
            keep += 1
        self._rewind(keep)

    def take(self, token_id: int) -> None:
        if not self._matcher.accept_token(token_id):
            raise InvalidAnswerError("The mask grammar refuses a token that the exact grammar takes.")
        self._token_ids.append(token_id)

    def fill(self, bitmask: torch.Tensor, row: int) -> None:
        self._matcher.fill_next_token_bitmask(bitmask, row)

    def _rewind(self, length: int) -> None:
        if length < len(self._token_ids):
            self._matcher.rollback(len(self._token_ids) - length)
            del self._token_ids[length:]
