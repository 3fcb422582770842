"""LoRA on a CPU. Each row is multiplied by its own adapter only, so it never depends on its batch."""

from itertools import product
from weakref import WeakKeyDictionary

import numba
import numpy as np
import torch

from replicas.adapters.kernels import NO_ADAPTER, AddLora, LoraSlice
from replicas.adapters.lora import Lora
from replicas.model.backends.cpu.compiling import compiled_for_threads
from replicas.model.backends.cpu.instructions import LANES, STORED_AS, load_floats
from replicas.model.backends.cpu.vectors import F32, Code, Pointer, Value, Variable, staged
from replicas.scheduling.batch import Batch

_BLOCK = 4
"""How many rows share each load of a weight."""
_WIDTH = 4 * LANES if LANES == 16 else 16
_LINE = 32
"""Weights in a cache line."""
_AHEAD = 4096
"""The prefetch distance, in weights. Past the end of A, it reaches into B."""
# The columns of an adapter's table, which has a row for each slice. DOWN and UP are A's and B's addresses.
_FIELDS = _RANK, _DOWN, _DOWN_STRIDE, _UP, _UP_STRIDE, _COLUMN, _OUTPUTS = range(7)


class CpuLoraKernels:
    def __init__(self, parts: list[LoraSlice], dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._parts = parts
        self._kind = torch.empty(1, dtype=STORED_AS[dtype]).numpy()
        self._tables: WeakKeyDictionary[Lora, np.ndarray] = WeakKeyDictionary()
        self._in_step: list[Lora] = []

    def compile_kernels(self) -> None:
        rows, blocks = np.empty((1, 1), np.float32), np.empty((1, 1), np.int64)
        arguments = rows, rows, self._kind, blocks[None], 0, 0, blocks
        _add_products.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]

    def adapter_indices_in(self, batch: Batch) -> torch.Tensor | None:
        """Assigns an index to each of the step's adapters, and returns each token's."""
        self._in_step = [*dict.fromkeys(filter(None, batch.adapters))]
        if not self._in_step:
            return None
        numbers = [self._in_step.index(each) if each else NO_ADAPTER for each in batch.adapters]
        return torch.from_numpy(np.repeat(numbers, batch.query_lengths))

    def for_rows(self, owners: torch.Tensor) -> AddLora:
        adapters = self._in_step
        tables = np.stack([self._table(adapter) for adapter in adapters])
        listed = []
        for index in range(len(adapters)):
            rows = np.flatnonzero(owners.numpy() == index).tolist()
            for block in (rows[at : at + _BLOCK] for at in range(0, len(rows), _BLOCK)):
                listed.append([index, len(block), *block, *[0] * (_BLOCK - len(block))])
        blocks = np.array(listed, np.int64).reshape(-1, 2 + _BLOCK)

        is_adapted = list(map(bool, tables[..., _RANK].sum(axis=0)))

        def add(parts: range, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            if not any(is_adapted[parts.start : parts.stop]):
                return outputs
            if outputs.dtype != torch.float32:
                return add(parts, inputs.float(), outputs.float()).type_as(outputs)
            rows = np.ascontiguousarray(inputs.numpy()).reshape(len(owners), -1)
            sums = (outputs := outputs.contiguous()).numpy().reshape(len(owners), -1)
            _add_products(rows, sums, self._kind, tables, parts.start, len(parts), blocks)
            return outputs

        return add

    def _table(self, adapter: Lora) -> np.ndarray:
        if adapter not in self._tables:
            self._tables[adapter] = table = np.zeros((len(self._parts), len(_FIELDS)), np.int64)
            for row, part in zip(table, self._parts, strict=True):
                if part.module in adapter.targets:
                    down, up = adapter.matrices(part.module)
                    first_down, first_up = down[0, part.inputs.start :], up[0, part.outputs.start :]
                    places = first_down.data_ptr(), down.shape[1], first_up.data_ptr(), up.shape[1]
                    row[:] = len(down), *places, part.column, len(part.outputs)
        return self._tables[adapter]


@staged
def _shrink(
    code: Code, inputs: Pointer, size: Value, block: Pointer, kind: Pointer, part: Pointer, hidden: Pointer
) -> None:
    """`hidden` is [rank, row in the block]."""
    rank, address, stride = ((part + field).load() for field in (_RANK, _DOWN, _DOWN_STRIDE))
    for count in code.cases((block + 1).load(), range(1, _BLOCK + 1)):
        rows = [inputs + (block + 2 + row).load() * size for row in range(count)]
        for first, ranks in code.strips(rank, _BLOCK // count):
            weights = [kind.at(address) + (first + index) * stride for index in range(ranks)]
            sums = [[Variable(code.full(F32, _LINE)) for _ in rows] for _ in weights]
            rests = [[Variable(code.full(F32, 1)) for _ in rows] for _ in weights]
            for start, width in code.strips(size, _LINE):
                for own, totals in zip(weights, sums if width > 1 else rests, strict=True):
                    (own + _AHEAD + start).prefetch()
                    loaded = load_floats(own + start, width)
                    for row, each in zip(rows, totals, strict=True):
                        each.value = each.value.plus_product(loaded, (row + start).load(width))
            for index, number in product(range(ranks), range(count)):
                total = sums[index][number].value.fold(Value.__add__) + rests[index][number].value
                (hidden + (first + index) * _BLOCK + number).store(total)


@staged
def _expand(
    code: Code, outputs: Pointer, size: Value, block: Pointer, kind: Pointer, part: Pointer, hidden: Pointer
) -> None:
    fields = _RANK, _UP, _UP_STRIDE, _COLUMN, _OUTPUTS
    rank, address, stride, column, own = ((part + field).load() for field in fields)
    for count in code.cases((block + 1).load(), range(1, _BLOCK + 1)):
        rows = [outputs + (block + 2 + row).load() * size + column for row in range(count)]
        for start, width in code.strips(own, _WIDTH, 8):
            sums = [Variable((row + start).load(width)) for row in rows]
            for index in code.range(0, rank):
                weights = kind.at(address) + index * stride + start
                for line in range(0, width, _LINE):
                    (weights + 4 * _WIDTH + line).prefetch()
                loaded = load_floats(weights, width)
                for number, each in enumerate(sums):
                    each.value = each.value.plus_product(loaded, (hidden + index * _BLOCK + number).load())
            for row, each in zip(rows, sums, strict=True):
                (row + start).store(each.value)


@compiled_for_threads
def _add_products(
    inputs: np.ndarray,
    outputs: np.ndarray,
    kind: np.ndarray,
    tables: np.ndarray,
    first_part: int,
    part_count: int,
    blocks: np.ndarray,
) -> None:
    """A block is [adapter index, row count, *rows]. `kind` only carries the weights' dtype."""
    for task in numba.prange(len(blocks) * part_count):
        number, own_part = divmod(np.int64(task), part_count)
        block = blocks[number]
        part = tables[block[0], first_part + own_part]
        if part[_RANK]:
            hidden = np.empty(part[_RANK] * _BLOCK, np.float32)
            _shrink(inputs, inputs.shape[1], block, kind, part, hidden)
            _expand(outputs, outputs.shape[1], block, kind, part, hidden)
