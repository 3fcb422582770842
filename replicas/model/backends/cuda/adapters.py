"""LoRA on a GPU. All adapters are stacked into one of a higher rank, and each row masks out the others.

That wastes arithmetic, of which a GPU has plenty, but launches as few kernels for eight adapters as for one.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from replicas.adapters.kernels import NO_ADAPTER, AddLora, LoraSlice
from replicas.adapters.lora import Lora
from replicas.scheduling.batch import Batch


class _Stack(NamedTuple):
    down: torch.Tensor
    up: torch.Tensor
    """[rank, input] and [rank, output]"""
    owners: torch.Tensor
    """For each LoRA rank in the stack, the index of its adapter."""


class CudaLoraKernels:
    def __init__(self, parts: list[LoraSlice], dtype: torch.dtype, device: torch.device) -> None:
        self.dtype = dtype
        self.version = 0
        """Changes when the stacks are reallocated, since a CUDA graph holds their addresses."""
        self._parts = parts
        self._device = device
        self._numbers: WeakKeyDictionary[Lora, int] = WeakKeyDictionary()
        self._stacks: list[_Stack | None] = []

    def compile_kernels(self) -> None:
        """Nothing to compile: torch's own kernels do the work."""

    def adapter_indices_in(self, batch: Batch) -> np.ndarray | None:
        """Each token's adapter index in the stacks. None if no token has an adapter."""
        if not (adapters := [*dict.fromkeys(filter(None, batch.adapters))]):
            return None
        if any(adapter not in self._numbers for adapter in adapters):
            self._restack([*dict.fromkeys([*self._numbers, *adapters])])
        numbers = {None: NO_ADAPTER} | {adapter: self._numbers[adapter] for adapter in adapters}
        return np.repeat([numbers[each] for each in batch.adapters], batch.query_lengths)

    def for_rows(self, owners: torch.Tensor) -> AddLora:
        by_row = owners[:, None]

        def add(parts: range, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            rows, sums = inputs.reshape(len(owners), -1), outputs.reshape(len(owners), -1)
            for index in parts:
                if stack := self._stacks[index]:
                    hidden = (rows @ stack.down.T).masked_fill_(by_row != stack.owners, 0)
                    sums.narrow(1, self._parts[index].column, stack.up.shape[1]).addmm_(hidden, stack.up)
            return sums.view_as(outputs)

        return add

    def _restack(self, adapters: list[Lora]) -> None:
        """`adapters` includes all that are still cached, so that only loading an adapter restacks."""
        self._numbers.clear()  # if memory runs out, the next step starts over
        self._stacks.clear()
        self.version += 1
        self._stacks += (self._stack(part, adapters) for part in self._parts)
        self._numbers.update({adapter: number for number, adapter in enumerate(adapters)})

    def _stack(self, part: LoraSlice, adapters: list[Lora]) -> _Stack | None:
        pairs = {
            n: each.matrices(part.module) for n, each in enumerate(adapters) if part.module in each.targets
        }
        if not pairs:
            return None
        down = torch.cat([down.narrow(1, part.inputs.start, len(part.inputs)) for down, _ in pairs.values()])
        up = torch.cat([up.narrow(1, part.outputs.start, len(part.outputs)) for _, up in pairs.values()])
        owners = torch.cat([torch.full([len(pair[0])], number) for number, pair in pairs.items()])
        return _Stack(*(each.to(self._device) for each in (down, up, owners)))
