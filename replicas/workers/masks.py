"""A worker's token bitmasks, in memory shared with the engine. Each sequence holds a few rows."""

from collections.abc import Iterable

import numpy as np
import torch

from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.ipc.shared_rows import SharedRows
from replicas.sampling.kernels import bitmask_width

_FIRST_ROWS = 64


class MaskRows:
    def __init__(self, descriptor: int, vocabulary: Vocabulary) -> None:
        self._size = len(vocabulary.tokens)
        self._memory = SharedRows(descriptor, bitmask_width(self._size))
        self._free: list[int] = []
        self._grow()
        with_text = (token_id for token_id, token in enumerate(vocabulary.tokens) if token)
        self.all_but_padding = self.packed([*with_text, *vocabulary.control_tokens])
        self._all_but_eos = ~self.packed(vocabulary.eos_ids)

    def extend(self, held: list[int], count: int) -> None:
        """Allocates rows until `held`, a sequence's list of rows, has `count` of them."""
        while len(held) < count:
            if not self._free:
                self._grow()
            held.append(self._free.pop())

    def release(self, held: list[int]) -> None:
        self._free += held

    def mask_eos(self, row: int) -> None:
        """Masks EOS for `min_tokens`, unless EOS is the only token allowed."""
        if (going_on := self.array[row] & self._all_but_eos).any():
            self.array[row] = going_on

    def packed(self, token_ids: Iterable[int] | np.ndarray) -> np.ndarray:
        bits = np.zeros(self.array.shape[1] * 32, dtype=bool)
        bits[token_ids if isinstance(token_ids, np.ndarray) else list(token_ids)] = True
        return np.packbits(bits, bitorder="little").view(np.int32)

    def unpacked(self, row: int) -> np.ndarray:
        """The row as one boolean for each token."""
        return np.unpackbits(self.array[row].view(np.uint8), count=self._size, bitorder="little").view(bool)

    def _grow(self) -> None:
        before = len(self._memory.rows)
        self._memory.grow(2 * before or _FIRST_ROWS)
        self.array = self._memory.rows
        self.tensor = torch.from_numpy(self.array)
        """A view of `array`, for xgrammar."""
        self._free += reversed(range(before, len(self.array)))
