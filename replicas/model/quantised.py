"""The one format of every quantised matrix, between a checkpoint and a back end's layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd
from typing import Self

import torch
from torch.nn.functional import pad

INT4_LEVELS = torch.arange(16.0)
INT8_LEVELS = torch.arange(256, dtype=torch.uint8).view(torch.int8).float()
FP8_LEVELS = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
# Doubled, so that the levels are whole numbers.
FP4_LEVELS = torch.tensor([0.0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])

INT8_GROUP = 32
INT4_GROUP = 64
_REFITS = 2


@dataclass(frozen=True)
class Quantised:
    """A weight is `scales * levels[codes] + offsets`, with a scale and an offset for each group of inputs."""

    codes: torch.Tensor
    """[output, input], a byte each."""
    levels: torch.Tensor
    """The value of each code: 16 or 256 of them."""
    group: int
    """How many inputs share a scale. The last group may be shorter."""
    scales: torch.Tensor
    """[output, group]"""
    offsets: torch.Tensor | None = None
    input_order: torch.Tensor | None = None
    """The input that each column belongs to, where GPTQ's act-order has permuted them."""

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape

    @property
    def bits(self) -> int:
        return 4 if len(self.levels) == 16 else 8

    def __getitem__(self, rows: slice | torch.Tensor) -> Self:
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(self, codes=self.codes[rows], scales=self.scales[rows], offsets=offsets)

    def to(self, device: torch.device) -> Self:
        moved = {name: each.to(device) for name, each in vars(self).items() if isinstance(each, torch.Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]

    def float(self) -> torch.Tensor:
        levels = self.levels.index_select(0, self.codes.flatten().int()).view(self.shape)
        weights = in_groups(levels, self.group).mul_(self.scales[..., None])
        if self.offsets is not None:
            weights += self.offsets[..., None]
        weights = weights.flatten(1)[:, : self.shape[1]]
        return weights if self.input_order is None else weights[:, self.input_order.argsort()]

    def has_levels(self, levels: torch.Tensor) -> bool:
        return self.levels.cpu().nan_to_num().equal(levels.cpu().nan_to_num())  # two of FP8's are NaN

    def splits_into(self, group: int) -> bool:
        return self.group % group == 0 or self.group >= self.shape[1]

    def regrouped(self, group: int) -> Self:
        """The same weights in smaller groups. `splits_into(group)` must hold."""
        if group == self.group:
            return self
        owners = torch.arange(0, self.shape[1], group, device=self.codes.device) // self.group
        offsets = None if self.offsets is None else self.offsets[:, owners]
        return replace(self, group=group, scales=self.scales[:, owners], offsets=offsets)


Matrix = torch.Tensor | Quantised


def columns_of(matrix: Matrix, columns: range) -> Matrix:
    """Copies the columns, so that the rest of the matrix can be freed."""
    own = slice(columns.start, columns.stop)
    if not isinstance(matrix, Quantised):
        return matrix[:, own].clone()
    if len(columns) == matrix.shape[1]:
        return replace(matrix, codes=matrix.codes.clone())
    if matrix.input_order is not None:  # the columns are scattered over all the groups
        return matrix.float()[:, own].clone()
    group, owners = groups_of(columns, matrix.group)
    offsets = None if matrix.offsets is None else matrix.offsets[:, owners]
    codes = matrix.codes[:, own].contiguous()
    return replace(matrix, codes=codes, group=group, scales=matrix.scales[:, owners], offsets=offsets)


def groups_of(columns: range, group: int) -> tuple[int, torch.Tensor]:
    """Regroups a range of columns so that no new group spans two old ones.

    Returns the new group size, and the old group of each new one.
    """
    is_in_one = columns.start // group == (columns.stop - 1) // group
    size = group if is_in_one else gcd(group, columns.start)
    return size, torch.arange(columns.start, columns.stop, size) // group


def can_stack(first: Matrix, second: Matrix) -> bool:
    if not (isinstance(first, Quantised) and isinstance(second, Quantised)):
        return isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    orders = [None if each.input_order is None else each.input_order.tolist() for each in (first, second)]
    return (first.group, first.offsets is None, orders[0]) == (
        second.group,
        second.offsets is None,
        orders[1],
    ) and first.has_levels(second.levels)


def stacked(matrices: list[Matrix]) -> Matrix:
    """Concatenates the matrices' rows. The matrices must pass `can_stack`."""
    first = matrices[0]
    if len(matrices) == 1:
        return first
    if not isinstance(first, Quantised):
        return torch.cat(matrices)  # type: ignore[arg-type]
    names = ("codes", "scales") if first.offsets is None else ("codes", "scales", "offsets")
    return replace(first, **{name: torch.cat([getattr(each, name) for each in matrices]) for name in names})  # type: ignore[arg-type]


def quantise(
    matrix: Matrix,
    bits: int,
    prepare: Callable[[torch.Tensor], torch.Tensor] = torch.detach,
    weights_at_once: int = 1 << 18,
) -> Quantised:
    """Round-to-nearest quantisation, which needs no calibration data. Rows go through `prepare` first.

    The default for `weights_at_once` suits a CPU, where a chunk should stay in the cache.
    """
    device = (matrix.codes if isinstance(matrix, Quantised) else matrix).device
    rows = max(1, weights_at_once // matrix.shape[1])
    to_codes = _to_int4 if bits == 4 else _to_int8
    parts: list[Matrix] = [
        to_codes(prepare(matrix[at : at + rows].float())) for at in range(0, matrix.shape[0], rows)
    ]
    return stacked(parts).to(device)  # type: ignore[return-value]


def _to_int8(weights: torch.Tensor) -> Quantised:
    groups = in_groups(weights, INT8_GROUP)
    scales = _storable(groups.abs().amax(2, keepdim=True) / 127)
    codes = (groups / scales).round_().clamp_(-127, 127).to(torch.int8).view(torch.uint8)
    return Quantised(codes.flatten(1)[:, : weights.shape[1]], INT8_LEVELS, INT8_GROUP, scales[..., 0])


def _to_int4(weights: torch.Tensor) -> Quantised:
    """Starts from each group's minimum and maximum, then refits scale and offset by least squares."""
    groups = in_groups(weights, INT4_GROUP)
    offsets, mean = groups.amin(2, keepdim=True), groups.mean(2, keepdim=True)
    scales = _storable((groups.amax(2, keepdim=True) - offsets) / 15)

    def nearest() -> torch.Tensor:
        return (groups - offsets).div_(scales).round_().clamp_(0, 15)

    for _ in range(_REFITS):
        codes = nearest()
        codes -= (mean_code := codes.mean(2, keepdim=True))
        spread = codes.square().sum(2, keepdim=True).clamp_(min=1e-6)
        scales = _storable((codes * groups).sum(2, keepdim=True) / spread)
        offsets = (mean - scales * mean_code).half().float()
    codes = nearest().to(torch.uint8).flatten(1)[:, : weights.shape[1]]
    return Quantised(codes, INT4_LEVELS, INT4_GROUP, scales[..., 0], offsets[..., 0])


def _storable(scales: torch.Tensor) -> torch.Tensor:
    """Rounds scales to float16, in which the layers store them."""
    return scales.half().float().clamp_(min=2.0**-24)


def in_groups(weights: torch.Tensor, group: int) -> torch.Tensor:
    missing = -weights.shape[1] % group
    return torch.unflatten(pad(weights, (0, missing)) if missing else weights, 1, (-1, group))
