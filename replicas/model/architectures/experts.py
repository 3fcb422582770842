"""Mixture of experts on our linear layers. Each expert runs once a step, on the tokens routed to it."""

from typing import Any

import torch
from torch import nn

from replicas.model.checkpoints.stored import unpacked
from replicas.model.precision import Precision


def is_experts(module: nn.Module) -> bool:
    """Whether `module` uses transformers' `ExpertsInterface`, which describes its weights' layout."""
    return hasattr(module, "has_gate") and hasattr(module, "is_transposed")


class GroupedExperts(nn.Module):
    def __init__(self, experts: Any, precision: Precision) -> None:
        """Takes the weights out of `experts`, which is kept for its activation."""
        super().__init__()

        def take(name: str) -> nn.ModuleList:
            weights = getattr(experts, name).detach()
            biases = unpacked(getattr(experts, f"{name}_bias")) if experts.has_bias else [None] * len(weights)
            delattr(experts, name)
            return nn.ModuleList(
                map(precision.linear, weights.mT if experts.is_transposed else weights, biases)
            )

        self.up = take("gate_up_proj" if experts.has_gate else "up_proj")
        self.down = take("down_proj")
        self.original: Any = experts

    def forward(
        self, hidden: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        chosen, order = top_k_index.flatten().sort(stable=True)
        active, counts = (each.tolist() for each in chosen.unique_consecutive(return_counts=True))
        if active[-1] == len(self.up):  # this index stands for other ranks' experts
            if not (active := active[:-1]):
                return torch.zeros_like(hidden)
            order = order[: -counts.pop()]

        def through(layers: nn.ModuleList, rows: torch.Tensor) -> torch.Tensor:
            groups = zip(active, rows.split(counts), strict=True)
            return torch.cat([layers[expert].forward(group) for expert, group in groups])

        tokens = order // top_k_index.shape[1]
        activate = self.original._apply_gate if self.original.has_gate else self.original.act_fn
        outputs = through(self.down, activate(through(self.up, hidden[tokens])))
        if self.original.has_post_expert_norm:
            outputs = self.original._apply_post_expert_norm(outputs, chosen)
        weighted = outputs * top_k_weights.flatten()[order, None]
        return (
            weighted.new_zeros(len(hidden), weighted.shape[1]).index_add_(0, tokens, weighted).type_as(hidden)
        )
