"""Lets each row of a step go through its own adapter. The base's product is shared, quantised or not."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn

from replicas.adapters.files import AdapterFiles, find_adapter
from replicas.adapters.lora import Lora, fitted, read_lora
from replicas.adapters.products import NO_ADAPTER, Addition, Part, Products
from replicas.scheduling.batch import Batch


class AdaptedLayers:
    """All those of one decoder."""

    def __init__(self, products_of: Callable[[list[Part]], Products]) -> None:
        self.is_in_use = False
        self._parts: list[Part] = []
        self._shapes: dict[str, tuple[int, int]] = {}
        self._products = products_of(self._parts)
        self._adapters: list[Lora] = []
        self._owners = self._logit_rows = np.empty(0, np.int64)
        self._additions: dict[int, Addition] = {}

    def wrap(self, layer: nn.Module, parts: Iterable[Part], shapes: dict[str, tuple[int, int]]) -> nn.Module:
        first = len(self._parts)
        self._parts += parts
        self._shapes |= shapes
        return _Adapted(layer, self, range(first, len(self._parts)))

    def find(self, adapter_id: str) -> AdapterFiles:
        """Refuses one that does not fit these layers. It may download."""
        return fitted(find_adapter(adapter_id), self._shapes)

    def size_of(self, files: AdapterFiles) -> int:
        return files.weight_count * self._products.dtype.itemsize

    def read(self, files: AdapterFiles) -> Lora:
        """Any thread may call it."""
        self._products.get_ready()
        return read_lora(files, self._products.dtype)

    def begin_step(self, batch: Batch) -> None:
        self._adapters, self._additions = [*dict.fromkeys(filter(None, batch.adapters))], {}
        self.is_in_use = bool(self._adapters)
        if self.is_in_use:
            indices = {adapter: index for index, adapter in enumerate(self._adapters)}
            self._owners = np.repeat(
                [indices.get(each, NO_ADAPTER) for each in batch.adapters], batch.query_lengths
            )
            self._logit_rows = batch.logit_rows

    def addition(self, rows: int) -> Addition:
        """The last layers see only the rows that need logits, and a few others see several for each token."""
        if rows not in self._additions:
            owners = self._owners
            if rows >= len(owners):
                owners = owners.repeat(rows // len(owners))
            else:  # a GPU runs one such row even if no logits are needed
                owners = np.pad(
                    owners[self._logit_rows], (0, rows - len(self._logit_rows)), constant_values=NO_ADAPTER
                )
            self._additions[rows] = self._products.for_rows(self._adapters, owners)
        return self._additions[rows]


class _Adapted(nn.Module):
    def __init__(self, layer: nn.Module, layers: AdaptedLayers, parts: range) -> None:
        super().__init__()
        self._base, self._layers, self._parts = layer.forward, layers, parts

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._base(inputs)
        if not (self._layers.is_in_use and inputs.numel()):
            return outputs
        add = self._layers.addition(inputs.numel() // inputs.shape[-1])
        return add(self._parts, inputs, outputs)
