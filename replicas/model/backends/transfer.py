"""Sends arrays to a device without waiting for it."""

import numpy as np
import torch


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The caller may overwrite `array` at once. On a CPU, the result shares its memory."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    # A copy from pageable memory may wait for queued work. torch recycles the pinned block once it is read.
    return tensor.pin_memory().to(device, non_blocking=True)
