"""Shards a transformers model for one tensor-parallel rank, before its matrices are read.

The model's `base_model_tp_plan` says how each module is split.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

from replicas.model.architectures.experts import is_experts
from replicas.model.architectures.unsupported import UnsupportedError
from replicas.model.checkpoints.stored import Block, Source, StoredWeight, unpacked
from replicas.model.quantised import Matrix
from replicas.parallel.ranks import Ranks

# Rules that some models' plans lack. Experts never follow a plan: each rank takes some of them, whole.
_ATTENTION = {f"*.self_attn.{name}_proj": "colwise" for name in "qkv"} | {"*.self_attn.o_proj": "rowwise"}
_SHARED_MLP = {"*.shared_mlp.input_linear": "packed_colwise", "*.shared_mlp.output_linear": "rowwise"}
_ADDED = {"gpt_oss": _ATTENTION | {"*.self_attn.sinks": "colwise"}, "granitemoehybrid": _SHARED_MLP}

# Styles to ignore: they matter only to training, or `shard` handles them for every model.
_NOT_SPLIT = ("replicated_with_grad_allreduce", "mla_kv_a_proj", "embedding_rowwise")


@dataclass(frozen=True)
class Split:
    """One rank's shard of a linear layer or an embedding."""

    ranks: Ranks
    whole: tuple[int, int]
    """The (outputs, inputs) of the unsharded layer."""
    outputs: list[range]
    inputs: range
    join: Literal["sum", "gather"] | None = None
    is_given_all_inputs: bool = False

    def around(self, layer: nn.Module) -> nn.Module:
        return _ParallelLinear(layer, self) if self.join else layer


def split_of(module: nn.Module) -> Split | None:
    split: Split | None = getattr(module, "split", None)
    return split


def shard(model: Any, ranks: Ranks) -> None:
    """Shards in place. Each sharded module gets a `split`, which says what collective must follow it."""
    body, plan = model.get_decoder(), _plan_of(model.config.get_text_config())
    if not any(style.startswith("rowwise") for style in plan.values()):
        raise UnsupportedError("`tensor_parallel`, for which transformers has no plan of its layers")
    for path, module in list(body.named_modules()):
        if is_experts(module):
            _shard_experts(module, ranks)
        elif isinstance(module, nn.Embedding):
            _shard_embedding(module, ranks)
        elif style := _style_of(path, plan):
            _shard_linear(module, style, ranks)
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.ndim == 1 and _style_of(f"{path}.{name}", plan):
                _set_parameter(module, name, _rows(weight, [ranks.share_of(len(weight))]))
    _shard_linear(model.get_output_embeddings(), "colwise_gather_output", ranks)


def _plan_of(text_config: Any) -> dict[str, str]:
    declared = text_config.base_model_tp_plan or {}
    kept = {
        key: style for key, style in declared.items() if ".experts" not in key and style not in _NOT_SPLIT
    }
    return _ADDED.get(text_config.model_type, {}) | kept


def _style_of(path: str, plan: dict[str, str]) -> str | None:
    return next((style for pattern, style in plan.items() if fnmatchcase(path, pattern)), None)


def _shard_linear(module: Any, style: str, ranks: Ranks) -> None:
    if type(module) is not nn.Linear:
        raise UnsupportedError(f"`tensor_parallel` through a {type(module).__name__}")
    outputs, inputs = module.weight.shape
    split = Split(ranks, (outputs, inputs), [range(outputs)], range(inputs))
    match style:
        case "colwise":
            split = replace(split, outputs=[ranks.share_of(outputs)])
        case "colwise_gather_output":
            split = replace(split, outputs=[ranks.share_of(outputs)], join="gather")
        case "packed_colwise":
            gate, half = ranks.share_of(outputs // 2), outputs // 2
            split = replace(split, outputs=[gate, range(half + gate.start, half + gate.stop)])
        case "rowwise" | "rowwise_split_input":
            split = replace(
                split, inputs=ranks.share_of(inputs), join="sum", is_given_all_inputs=style != "rowwise"
            )
        case _:
            raise UnsupportedError(f"`tensor_parallel` in the style {style}")
    _set_parameter(module, "weight", _block(module.weight, split.outputs, split.inputs))
    if module.bias is not None:
        # Only rank 0 keeps the bias of a row-parallel layer, or the all-reduce would add it once for each
        # rank.
        _set_parameter(
            module, "bias", _rows(module.bias, split.outputs) * (split.join != "sum" or not ranks.rank)
        )
    vars(module)["split"] = split


def _shard_embedding(module: Any, ranks: Ranks) -> None:
    """Shards the hidden dimension, so that every rank looks up every token."""
    tokens, width = module.weight.shape
    share = ranks.share_of(width)
    _set_parameter(module, "weight", _block(module.weight, [range(tokens)], share))
    module.split = Split(ranks, (width, tokens), [share], range(tokens), "gather")
    module.register_forward_hook(lambda _, __, embedded: ranks.all_gather(embedded, width))


def _shard_experts(experts: Any, ranks: Ranks) -> None:
    share = ranks.share_of(count := len(experts.down_proj))
    if experts.has_post_expert_norm or (ranks.count - 1) * -(-count // ranks.count) >= count:
        raise UnsupportedError("`tensor_parallel` over experts that are too few, or have a norm")
    for name, weight in list(experts.named_parameters(recurse=False)):
        if isinstance(weight, StoredWeight) and weight.ndim == 3:
            kept = StoredWeight(
                weight.sources[share.start : share.stop], (len(share), *weight.shape[1:]), weight.dtype
            )
            _set_parameter(experts, name, kept)
        else:
            _set_parameter(experts, name, _rows(weight, [share]))
    experts.num_experts, experts._is_expert_parallel = len(share), True
    experts.around = partial(_ParallelExperts, share=share, ranks=ranks)


def _set_parameter(module: nn.Module, name: str, weight: torch.Tensor) -> None:
    setattr(module, name, nn.Parameter(weight, requires_grad=False))


def _rows(weight: torch.Tensor, rows: list[range]) -> torch.Tensor:
    whole = unpacked(weight)
    if not whole.stride(0):  # the probe's dummy weight, which takes no memory
        return whole[: sum(map(len, rows))]
    return torch.cat([whole[each.start : each.stop] for each in rows])


def _block(weight: torch.Tensor, rows: list[range], columns: range) -> torch.Tensor:
    if not isinstance(weight, StoredWeight):
        return _rows(weight[:, columns.start : columns.stop], rows)
    [source] = weight.sources
    parts: list[Callable[[], Matrix]] = [partial(source.read_block, Block(each, columns)) for each in rows]
    return StoredWeight(
        [Source(tuple(parts), source.is_quantised)], (sum(map(len, rows)), len(columns)), weight.dtype
    )


class _ParallelLinear(nn.Module):
    def __init__(self, layer: nn.Module, split: Split) -> None:
        super().__init__()
        self._layer, self._split = layer, split

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        split = self._split
        if split.is_given_all_inputs:
            inputs = inputs[..., split.inputs.start : split.inputs.stop]
        outputs = self._layer.forward(inputs)
        return (
            split.ranks.all_reduce(outputs)
            if split.join == "sum"
            else split.ranks.all_gather(outputs, split.whole[0])
        )


class _ParallelExperts(nn.Module):
    def __init__(self, experts: nn.Module, share: range, ranks: Ranks) -> None:
        super().__init__()
        self._experts, self._own, self._ranks = experts, share, ranks

    def forward(
        self, hidden: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        """As in transformers, the index after the last stands for another rank's expert."""
        local = top_k_index - self._own.start
        is_remote = (local < 0) | (local >= len(self._own))
        indices, weights = (
            local.masked_fill(is_remote, len(self._own)),
            top_k_weights.masked_fill(is_remote, 0),
        )
        return self._ranks.all_reduce(self._experts(hidden, indices, weights))
