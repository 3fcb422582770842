"""Multi-LoRA linear layers: the batch shares the base matmul, and each row adds its row_owners adapter's."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

from replicas.adapters.files import AdapterFiles, find_adapter
from replicas.adapters.kernels import AddLora, LoraKernels, LoraSlice
from replicas.adapters.lora import Lora, fit_to_model, read_lora


class LoraLayers:
    """All the LoRA-capable linear layers of one decoder."""

    def __init__(self, new_kernels: Callable[[list[LoraSlice]], LoraKernels]) -> None:
        self._parts: list[LoraSlice] = []
        self._shapes: dict[str, tuple[int, int]] = {}
        self._kernels = new_kernels(self._parts)
        self._owners: torch.Tensor | None = None
        self._logit_rows = torch.empty(0)
        self._additions: dict[int, AddLora] = {}

    def wrap(
        self, layer: nn.Module, parts: Iterable[LoraSlice], shapes: dict[str, tuple[int, int]]
    ) -> nn.Module:
        first = len(self._parts)
        self._parts += parts
        self._shapes |= shapes
        return _LinearWithLora(layer, self, range(first, len(self._parts)))

    def find(self, adapter_id: str) -> AdapterFiles:
        """Finds an adapter's files, downloading if needed. Refuses an adapter that does not fit."""
        return fit_to_model(find_adapter(adapter_id), self._shapes)

    def size_of(self, files: AdapterFiles) -> int:
        return files.weight_count * self._kernels.dtype.itemsize

    def read(self, files: AdapterFiles) -> Lora:
        """Thread-safe."""
        self._kernels.compile_kernels()
        return read_lora(files, self._kernels.dtype)

    def begin_pass(self, owners: torch.Tensor | None, logit_rows: torch.Tensor) -> None:
        """`owners` is each token's adapter index, or None if no token has an adapter."""
        self._owners, self._logit_rows, self._additions = owners, logit_rows, {}

    def add_lora(self, parts: range, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        if (owners := self._owners) is None or not inputs.numel():
            return outputs
        if (rows := inputs.numel() // inputs.shape[-1]) not in self._additions:
            # The last layers see only the logit rows, and a few layers see several rows for each token.
            row_owners = (
                owners[self._logit_rows]
                if rows < len(owners)
                else owners.repeat_interleave(rows // len(owners))
            )
            self._additions[rows] = self._kernels.for_rows(row_owners)
        return self._additions[rows](parts, inputs, outputs)


class _LinearWithLora(nn.Module):
    def __init__(self, layer: nn.Module, layers: LoraLayers, parts: range) -> None:
        super().__init__()
        self._base, self._layers, self._parts = layer.forward, layers, parts

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._layers.add_lora(self._parts, inputs, self._base(inputs))
