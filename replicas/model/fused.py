"""The Llama family's forward pass, with its projections fused and its device's kernels plugged in.

transformers spends as long dispatching a small model's operations as computing them. This makes nine calls a
layer. Other architectures run unfused, and the tests hold this one to the unfused logits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.functional import silu
from transformers import PreTrainedConfig

_FAMILY = {"llama", "mistral", "qwen2", "qwen3"}

Linear = Callable[[torch.Tensor], torch.Tensor]
MakeLinear = Callable[[torch.Tensor, torch.Tensor | None], Linear]
"""From a weight and a bias."""


@dataclass(frozen=True)
class Layer:
    index: int
    attention_norm: torch.Tensor
    qkv: Linear
    head_norms: tuple[torch.Tensor, torch.Tensor] | None
    """The weights that normalise each query head and each key head before it is rotated."""
    attention_out: Linear
    mlp_norm: torch.Tensor
    gate_up: Linear
    down: Linear


class Kernels(Protocol):
    """One step's device-specific work."""

    def add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, weight: torch.Tensor
    ) -> torch.Tensor:
        """Adds `update` to `residual` in place, and returns the RMS norm of the sum."""

    def attend(self, layer: Layer, qkv: torch.Tensor) -> torch.Tensor:
        """Rotates queries and keys, caches keys and values, and attends. Returns a row for each token."""


def can_fuse(config: PreTrainedConfig) -> bool:
    return config.model_type in _FAMILY and config.hidden_act == "silu"


def _gate(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, dim=1)
    return silu(gate).mul_(up)


class FusedDecoder:
    def __init__(
        self,
        model: Any,
        max_model_len: int,
        dtype: torch.dtype,
        make_linear: MakeLinear,
        gate: Callable[[torch.Tensor], torch.Tensor] = _gate,
    ) -> None:
        """Takes `model` apart layer by layer, so that the weights are never held twice."""

        def fuse(*parts: nn.Linear) -> Linear:
            bias = None if parts[0].bias is None else torch.cat([part.bias.detach() for part in parts])
            return make_linear(torch.cat([part.weight.detach() for part in parts]), bias)

        def weight_of(norm: Any) -> torch.Tensor:
            weight: torch.Tensor = norm.weight.detach().to(dtype, copy=True)
            return weight

        body = model.model
        self.heads: int = model.config.num_attention_heads
        self.epsilon: float = model.config.rms_norm_eps
        self.vocabulary_size: int = model.lm_head.out_features
        self._dtype = dtype
        self._gate = gate
        self._embedding = body.embed_tokens.weight.detach()
        positions = torch.arange(max_model_len, device=self._embedding.device)
        cos, sin = body.rotary_emb(positions.float(), positions[None])
        self.rotation = torch.stack((cos[0], sin[0]), dim=1).chunk(2, dim=2)[0].contiguous()
        """[position, cosine or sine, half the head size], in float32."""
        self._layers: list[Layer] = []
        while body.layers:
            block = body.layers.pop(0)
            attention, mlp = block.self_attn, block.mlp
            has_head_norms = hasattr(attention, "q_norm")
            self._layers.append(
                Layer(
                    index=len(self._layers),
                    attention_norm=weight_of(block.input_layernorm),
                    qkv=fuse(attention.q_proj, attention.k_proj, attention.v_proj),
                    head_norms=(weight_of(attention.q_norm), weight_of(attention.k_norm))
                    if has_head_norms
                    else None,
                    attention_out=fuse(attention.o_proj),
                    mlp_norm=weight_of(block.post_attention_layernorm),
                    gate_up=fuse(mlp.gate_proj, mlp.up_proj),
                    down=fuse(mlp.down_proj),
                )
            )
        self._final_norm = weight_of(body.norm)
        self._head = make_linear(model.lm_head.weight.detach(), None)

    def __call__(self, token_ids: torch.Tensor, logit_rows: torch.Tensor, kernels: Kernels) -> torch.Tensor:
        update = self._embedding[token_ids].to(self._dtype)
        residual = torch.zeros_like(update)
        for layer in self._layers:
            attended = kernels.attend(
                layer, layer.qkv(kernels.add_and_norm(residual, update, layer.attention_norm))
            )
            if layer is self._layers[-1]:  # the other rows have left their keys and values, and are done
                attended, residual = attended[logit_rows], residual[logit_rows]
            normed = kernels.add_and_norm(residual, layer.attention_out(attended), layer.mlp_norm)
            update = layer.down(self._gate(layer.gate_up(normed)))
        return self._head(kernels.add_and_norm(residual, update, self._final_norm))
