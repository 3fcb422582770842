"""The general path: transformers' own model code, with our attention and linear layers swapped in."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface, PreTrainedModel

from replicas.model.backends.interface import Kernels, Precision
from replicas.model.linear.dense import MakeLinear

ATTENTION_NAME = "gramserve"


def _call_attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    attend: Callable[..., torch.Tensor],
    **extras: Any,
) -> tuple[torch.Tensor, None]:
    """transformers hands a forward pass's unknown keywords down to here, so each pass brings its `attend`."""
    return attend(module, query, key, value, attention_mask=attention_mask, **extras), None


# With no mask function under this name, transformers builds no masks.
AttentionInterface.register(ATTENTION_NAME, _call_attend)


class GeneralDecoder:
    def __init__(self, model: PreTrainedModel, precision: Precision) -> None:
        _replace_linear_layers(model, precision.make_linear)
        # Only ever widened: narrowing would also round the buffers that must stay float32, such as RoPE's.
        self._model = model.float() if precision.activations == torch.float32 else model

    def __call__(self, kernels: Kernels) -> torch.Tensor:
        def attend(module: Any, *states: torch.Tensor, **_: Any) -> torch.Tensor:
            # transformers gives [1, head, token, head size], and takes [1, token, head, head size].
            queries, keys, values = (each[0].transpose(0, 1) for each in states)
            kernels.store(module.layer_idx, keys, values)
            return kernels.attend(module.layer_idx, queries.contiguous()).view(1, *queries.shape)

        logits: torch.Tensor = self._model(
            input_ids=kernels.token_ids.long()[None],
            position_ids=kernels.positions.long()[None],
            logits_to_keep=kernels.logit_rows.long(),
            use_cache=False,
            attend=attend,
        ).logits[0]
        return logits


def _replace_linear_layers(module: nn.Module, make_linear: MakeLinear) -> None:
    """One at a time, so that the weights are never all held twice."""
    for name, child in module.named_children():
        if type(child) is nn.Linear:  # a subclass may compute something else
            setattr(module, name, make_linear(child.weight, child.bias))
        else:
            _replace_linear_layers(child, make_linear)
