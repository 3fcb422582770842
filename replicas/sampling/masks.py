"""One bitmask for a whole step: a row for each sequence, constrained or free."""

from collections.abc import Iterable

import numpy as np
import torch
import xgrammar

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.model.backends.transfer import upload


class TokenMasks:
    def __init__(self, vocabulary: Vocabulary, max_rows: int) -> None:
        self._size = len(vocabulary.tokens)
        self._rows = xgrammar.allocate_token_bitmask(max_rows, self._size).numpy()
        with_text = (i for i, token in enumerate(vocabulary.tokens) if token)
        self._all_but_padding = self._row_of([*with_text, *vocabulary.control_tokens])
        self._all_but_eos = ~self._row_of(vocabulary.eos_ids)

    def fill(self, row: int, allowed: np.ndarray | None, may_end: bool) -> None:
        """`allowed` is the constraint's mask, if there is one."""
        self._rows[row] = self._all_but_padding if allowed is None else allowed
        # `min_tokens` masks EOS, unless EOS is the only token allowed.
        if not may_end and (going_on := self._rows[row] & self._all_but_eos).any():
            self._rows[row] = going_on

    def allow_all(self, row: int) -> None:
        self._rows[row] = -1

    def allow(self, row: int, token_id: int) -> None:
        self._rows[row] |= self._row_of([token_id])

    def apply(self, logits: torch.Tensor) -> None:
        """Sets the logits of forbidden tokens to minus infinity, in place. It does not wait for a GPU."""
        if logits.is_cpu:  # xgrammar's loop visits each forbidden token, and takes twenty times as long
            from replicas.model.backends.cpu.logits import apply_masks  # a GPU needs no Numba

            apply_masks(logits.numpy(), self._size, self._rows)
        else:
            bitmask = upload(self._rows[: len(logits)], logits.device)
            xgrammar.apply_token_bitmask_inplace(logits, bitmask, vocab_size=self._size)

    def _row_of(self, token_ids: Iterable[int]) -> np.ndarray:
        bits = np.zeros(self._rows.shape[1] * 32, dtype=bool)
        bits[list(token_ids)] = True
        return np.packbits(bits, bitorder="little").view(np.int32)
