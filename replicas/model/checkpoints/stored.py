"""Lazy tensors, whose weights stay in their files, quantised or not, until a layer needs them.

transformers renames, stacks and ties a checkpoint's tensors as it builds a model. With lazy tensors it does
so without reading them. Each is read when its layer is made, so a whole model is never held in 16 bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from replicas.model.quantised import Matrix, can_stack, columns_of, stacked

aten = torch.ops.aten


class Block(NamedTuple):
    """Part of a matrix."""

    rows: range
    columns: range


@dataclass(frozen=True)
class Source:
    """How to read one matrix, whose rows may come from several tensors."""

    parts: tuple[Callable[[], Matrix], ...]
    is_quantised: bool = False
    transposed_from: "Source | None" = None
    read_from_file: Callable[[Block], Matrix] | None = None

    @staticmethod
    def in_file(read: Callable[[Block], Matrix], shape: Sequence[int], is_quantised: bool) -> "Source":
        whole = Block(range(shape[-2]), range(shape[-1]))
        return Source((partial(read, whole),), is_quantised, read_from_file=read)

    def read_block(self, block: Block) -> Matrix:
        """A matrix that transformers has joined or transposed is read whole first."""
        if self.read_from_file:
            return self.read_from_file(block)
        matrices = self.read()
        matrix = self.dense() if matrices[1:] else matrices[0]
        return columns_of(matrix[block.rows.start : block.rows.stop], block.columns)

    def read(self) -> list[Matrix]:
        """Reads the parts, and stacks neighbours that have the same format."""
        runs: list[list[Matrix]] = []
        for matrix in (part() for part in self.parts):
            if runs and can_stack(runs[-1][0], matrix):
                runs[-1].append(matrix)
            else:
                runs.append([matrix])
        return list(map(stacked, runs))

    def dense(self) -> torch.Tensor:
        return torch.cat([each if isinstance(each, torch.Tensor) else each.float() for each in self.read()])

    def transposed(self) -> "Source":
        return self.transposed_from or Source((lambda: self.dense().T,), self.is_quantised, self)

    @staticmethod
    def joined(sources: Sequence["Source"]) -> "Source":
        parts = tuple(part for source in sources for part in source.parts)
        return Source(parts, any(source.is_quantised for source in sources))


class StoredWeight(torch.Tensor):
    """A lazy matrix, or one for each expert. An operation that cannot stay lazy dequantises it."""

    sources: list[Source]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls,
        sources: list[Source],
        shape: Sequence[int],
        dtype: torch.dtype = torch.float32,
        device: torch.device | None = None,
    ) -> "StoredWeight":
        weight: StoredWeight = cls._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        weight.sources = sources
        return weight

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if (result := _apply_lazily(operation, args, kwargs)) is not None:
            return result
        args, kwargs = tree_map_only(StoredWeight, unpacked, (args, kwargs))
        return operation(*args, **kwargs)


def _apply_lazily(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    weights = args[0] if isinstance(args[0], list) else args[:1]
    if not all(isinstance(weight, StoredWeight) for weight in weights):
        return None
    first: StoredWeight = weights[0]
    shape, sources = first.shape, first.sources

    def like(sources: list[Source], *shape: int) -> StoredWeight:
        return StoredWeight(sources, shape, kwargs.get("dtype") or first.dtype, first.device)

    dims = [dim % first.ndim for dim in args[1:] if isinstance(dim, int)] or [0]
    match operation.overloadpacket:
        case aten.detach | aten.alias | aten.clone:
            return like(sources, *shape)
        case aten._to_copy if kwargs.get("device") in (None, first.device):
            return like(sources, *shape)
        case aten.stack if first.ndim == 2 and not any(args[1:]):
            return like([weight.sources[0] for weight in weights], len(weights), *shape)
        case aten.cat if dims == [first.ndim - 2]:
            joined = map(Source.joined, zip(*(weight.sources for weight in weights), strict=True))
            return like(list(joined), *shape[:-2], sum(weight.shape[-2] for weight in weights), shape[-1])
        case aten.transpose if sorted(dims) == [first.ndim - 2, first.ndim - 1]:
            return like([source.transposed() for source in sources], *shape[:-2], shape[-1], shape[-2])
        case aten.unbind if first.ndim == 3 and dims == [0]:
            return [like([source], *shape[1:]) for source in sources]
        case aten.embedding:
            [matrix] = sources[0].read()
            return matrix[args[1].flatten()].float().to(first.dtype).view(*args[1].shape, shape[1])
        case aten.select if first.ndim == 2 and dims[0] == 0:
            [matrix], row = sources[0].read(), args[2] % shape[0]
            return matrix[row : row + 1].float().to(first.dtype)[0]
    return None


def read(weight: torch.Tensor) -> list[Matrix]:
    """The blocks of rows that make up a matrix."""
    return weight.sources[0].read() if isinstance(weight, StoredWeight) else [weight.detach()]


def unpacked(weight: torch.Tensor) -> torch.Tensor:
    if not isinstance(weight, StoredWeight):
        return weight.detach()
    return torch.cat([source.dense() for source in weight.sources]).view(weight.shape).to(weight.dtype)


def is_quantised(weight: torch.Tensor) -> bool:
    return isinstance(weight, StoredWeight) and any(source.is_quantised for source in weight.sources)


def lookup_table(weight: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Loads an embedding in its checkpoint's format. Rows are dequantised as they are looked up."""
    matrices = read(weight)
    matrix = (unpacked(weight) if matrices[1:] else matrices[0]).to(device)
    return StoredWeight([Source((lambda: matrix,))], weight.shape, weight.dtype, device)


def materialise(device: torch.device, model: nn.Module) -> None:
    """Loads the remaining weights onto `device`, once the linear layers have taken theirs."""
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            is_table = isinstance(module, nn.Embedding) and name == "weight"
            tensor = lookup_table(weight, device) if is_table else unpacked(weight).to(device)
            setattr(module, name, nn.Parameter(tensor, requires_grad=False))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, unpacked(buffer).to(device))
