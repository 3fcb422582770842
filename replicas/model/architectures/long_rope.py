"""LongRoPE has one set of frequencies for short sequences, and another for long ones.

transformers chooses one set for a whole batch, by its longest sequence. Here each sequence chooses its own.
"""

from typing import Any

import torch
from torch import nn


def short_rope_length(text_config: Any, max_model_len: int) -> int | None:
    """The length at which LongRoPE switches frequencies. None if no sequence can pass it."""
    rope = getattr(text_config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and max_model_len > rope["original_max_position_embeddings"]:
        return int(rope["original_max_position_embeddings"])
    return None


class LongRope(nn.Module):
    def __init__(
        self, rotary: nn.Module, short_length: int, max_model_len: int, device: torch.device
    ) -> None:
        super().__init__()
        positions = torch.arange(max_model_len, device=device)[None]
        short, long = (rotary(positions.float(), positions[:, :stop]) for stop in (short_length, None))
        self._tables = [torch.cat(pair, dim=1)[0] for pair in zip(short, long, strict=True)]
        self._short_length = short_length
        self.is_long = torch.zeros_like(positions[0, :1])
        """For each row of the current batch, 1 if it uses the long frequencies and else 0."""

    def forward(self, hidden: torch.Tensor, position_ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rows = position_ids + self.is_long * self._short_length
        return tuple(table[rows].type_as(hidden) for table in self._tables)
