"""Allocates tensors, and uploads arrays to a device."""

from math import prod

import numpy as np
import torch

_CACHE_LINE = 64


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Does not block. The caller may overwrite `array` at once, but on a CPU the result aliases it."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    # A copy from pageable memory may wait for queued work. torch recycles the pinned block once it is read.
    return tensor.pin_memory().to(device, non_blocking=True)


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A large, uninitialised tensor."""
    if device.type == "cpu":
        return huge_pages(prod(shape) * dtype.itemsize).view(dtype).view(shape)
    return torch.empty(shape, dtype=dtype, device=device)


def huge_pages(size: int) -> torch.Tensor:
    """Host bytes that cost no memory until written. numpy asks for huge pages, and torch does not."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[start : start + size])
