"""Hooks for token mixing (attention and recurrence) in transformers' model code.

Every other layer treats each token alone, so it runs unchanged on a packed batch. transformers passes a
forward pass's unknown keywords down to these hooks, which is how each pass supplies its `mixers`.
"""

from typing import Any, Protocol

import torch
from torch import nn
from transformers import AttentionInterface

from replicas.model.caches.recurrent import Recurrence, StateShape

ATTENTION_NAME = "gramserve"


class Mixers(Protocol):
    """One forward pass's attention and recurrence. Layers are identified by call order."""

    min_scan_chunk: int

    def attend(
        self, module: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, **extras: Any
    ) -> torch.Tensor:
        """Takes [1, head, token, head size], and returns [1, token, head, head size]."""

    def scan(self, recurrence: Recurrence, state: StateShape, *inputs: torch.Tensor) -> torch.Tensor:
        """Inputs and the result are [token, ...]."""


def run_packed(
    model: nn.Module,
    token_ids: torch.Tensor,
    positions: torch.Tensor,
    logit_rows: torch.Tensor,
    mixers: Mixers,
) -> torch.Tensor:
    logits: torch.Tensor = model(
        input_ids=token_ids.long()[None],
        position_ids=positions.long()[None],
        logits_to_keep=logit_rows.long(),
        use_cache=False,
        mixers=mixers,
    ).logits[0]
    return logits


def call_attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    mixers: Mixers,
    **extras: Any,
) -> tuple[torch.Tensor, None]:
    return mixers.attend(module, query, key, value, attention_mask=attention_mask, **extras), None


# With no mask function under this name, transformers builds no masks.
AttentionInterface.register(ATTENTION_NAME, call_attend)
