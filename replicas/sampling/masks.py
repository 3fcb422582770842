"""One bitmask for a whole step: a row for each sequence, constrained or free."""

from collections.abc import Iterable

import numpy as np
import torch
import xgrammar

from grammar_cache.tokens.vocabulary import Vocabulary

# For each byte of a bitmask, the most that the logits of its eight tokens may be.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_CEILINGS = np.where(_BITS, np.inf, -np.inf).astype(np.float32)


class TokenMasks:
    def __init__(self, vocabulary: Vocabulary, max_rows: int, device: torch.device) -> None:
        self._size = len(vocabulary.tokens)
        bitmask = xgrammar.allocate_token_bitmask(max_rows, self._size)
        self._bitmask = bitmask.pin_memory() if device.type == "cuda" else bitmask
        self._rows = self._bitmask.numpy()
        with_text = (i for i, token in enumerate(vocabulary.tokens) if token)
        self._all_but_padding = self._row_of([*with_text, *vocabulary.control_tokens])
        self._all_but_eos = ~self._row_of(vocabulary.eos_ids)

    def fill(self, row: int, allowed: np.ndarray | None, may_end: bool) -> None:
        """`allowed` is the constraint's mask, if there is one."""
        self._rows[row] = self._all_but_padding if allowed is None else allowed
        # `min_tokens` masks EOS, unless EOS is the only token allowed.
        if not may_end and (going_on := self._rows[row] & self._all_but_eos).any():
            self._rows[row] = going_on

    def allow(self, row: int, token_id: int) -> None:
        self._rows[row] |= self._row_of([token_id])

    def apply(self, logits: torch.Tensor) -> None:
        """Sets the logits of forbidden tokens to minus infinity, in place.

        On a GPU this only queues the copy and the kernel. Read a result before filling any row again.
        """
        if logits.is_cpu:  # xgrammar's loop visits each forbidden token, and takes ten times as long
            for row, mask in zip(logits.numpy()[:, : self._size], self._rows.view(np.uint8), strict=False):
                np.fmin(row, _CEILINGS.take(mask, axis=0).ravel()[: len(row)], out=row)
        else:
            bitmask = self._bitmask[: len(logits)].to(logits.device, non_blocking=True)
            xgrammar.apply_token_bitmask_inplace(logits, bitmask, vocab_size=self._size)

    def _row_of(self, token_ids: Iterable[int]) -> np.ndarray:
        bits = np.zeros(self._rows.shape[1] * 32, dtype=bool)
        bits[list(token_ids)] = True
        return np.packbits(bits, bitorder="little").view(np.int32)
