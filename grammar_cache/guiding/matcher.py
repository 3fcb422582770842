"""Follows one answer through xgrammar, for its masks."""

import torch
import xgrammar

from grammar_cache.compile.masks import new_matcher
from grammar_cache.errors import InvalidAnswerError


class Matcher:
    def __init__(self, masks: xgrammar.CompiledGrammar, skips_space: bool) -> None:
        self.token_ids: list[int] = []
        self._matcher = new_matcher(masks, skips_space)

    def take(self, token_id: int) -> None:
        if not self._matcher.accept_token(token_id):
            raise InvalidAnswerError("The mask grammar refuses a token that the exact grammar takes.")
        self.token_ids.append(token_id)

    def rewind(self, length: int) -> None:
        if length < len(self.token_ids):
            self._matcher.rollback(len(self.token_ids) - length)
            del self.token_ids[length:]

    def fill(self, bitmask: torch.Tensor, row: int) -> None:
        self._matcher.fill_next_token_bitmask(bitmask, row)


def shared_start(first: list[int], second: list[int]) -> int:
    """How many tokens both start with, or somewhat fewer. Answers change near their ends."""
    length, step = min(len(first), len(second)), 1
    while first[:length] != second[:length]:
        length, step = max(length - step, 0), 2 * step
    return length
