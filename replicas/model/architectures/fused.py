"""The Llama family's forward pass, with its projections and its small operations fused.

transformers spends as long dispatching a small model's operations as computing them. This path makes nine
calls a layer. It is only an optimisation: the tests compare it with transformers' logits, as they do the
general path.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import embedding
from transformers import PreTrainedConfig

from replicas.model.architectures.linear_layers import LinearLayers
from replicas.model.architectures.sharding import split_of
from replicas.model.backends.interface import Kernels, Rope
from replicas.model.caches.layout import CacheNeeds
from replicas.model.checkpoints.stored import lookup_table
from replicas.transfer import upload

_FAMILY = {"llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid"}
# Multimodal models that do nothing to text but hand it to their language model.
_WRAPPERS = {"mistral3", "idefics3"}

_Linear = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class _Layer:
    attention_norm: torch.Tensor
    qkv: _Linear
    rope: Rope
    attention_out: _Linear
    mlp_norm: torch.Tensor
    gate_up: _Linear
    down: _Linear


def can_fuse(config: PreTrainedConfig, needs: CacheNeeds) -> bool:
    text: Any = config.get_text_config() if config.model_type in _WRAPPERS else config
    if text.model_type == "granitemoehybrid" and (
        text.num_local_experts or text.position_embedding_type != "rope"
    ):
        return False
    return (
        text.model_type in _FAMILY
        and text.hidden_act == "silu"
        and not (needs.states or needs.short_rope_length)
    )


class FusedDecoder:
    def __init__(self, model: Any, layers: LinearLayers, max_model_len: int) -> None:
        """Takes `model` apart layer by layer, so that the weights are never all held twice."""

        def fuse(*parts: nn.Linear) -> _Linear:
            return layers.of(*parts).forward

        body, precision = model.get_decoder(), layers.precision
        self._epsilon: float = body.config.rms_norm_eps
        is_granite = body.config.model_type.startswith("granite")
        self._embedding_scale: float = body.config.embedding_multiplier if is_granite else 1
        update_scale: float = body.config.residual_multiplier if is_granite else 1
        # The largest matrix goes first, while there is most room for the copies that packing makes.
        self._head = _scaled(fuse(model.lm_head), 1 / body.config.logits_scaling if is_granite else 1)
        self._embedding = lookup_table(body.embed_tokens.weight, precision.device)
        self._embedding_split = split_of(body.embed_tokens)
        positions = torch.arange(max_model_len, device=precision.device)
        cos, sin = body.rotary_emb.to(precision.device)(positions.float(), positions[None])
        angles = torch.stack((cos[0], sin[0]), dim=1).chunk(2, dim=2)[0].contiguous()
        self._layers: list[_Layer] = []
        while body.layers:
            block = body.layers.pop(0)
            attention = block.self_attn
            *gate_up, down = _mlp_projections(block)
            has_head_norms = hasattr(attention, "q_norm")
            head_norms = (
                (precision.tensor(attention.q_norm.weight), precision.tensor(attention.k_norm.weight))
                if has_head_norms
                else None
            )
            layer = _Layer(
                attention_norm=precision.tensor(block.input_layernorm.weight),
                qkv=fuse(attention.q_proj, attention.k_proj, attention.v_proj),
                rope=Rope(angles, head_norms, self._epsilon),
                attention_out=_scaled(fuse(attention.o_proj), update_scale),
                mlp_norm=precision.tensor(block.post_attention_layernorm.weight),
                gate_up=fuse(*gate_up),
                down=_scaled(fuse(down), update_scale),
            )
            self._layers.append(layer)
        self._final_norm = precision.tensor(body.norm.weight)

    def __call__(self, kernels: Kernels) -> torch.Tensor:
        update = embedding(kernels.token_ids, self._embedding).mul_(self._embedding_scale)
        if split := self._embedding_split:
            update = split.ranks.all_gather(update, split.whole[0])
        if images := kernels.images:
            update[upload(images.rows, update.device)] = upload(images.features[0], update.device).type_as(
                update
            )
        residual = torch.zeros_like(update)
        for index, layer in enumerate(self._layers):
            normed = kernels.add_and_norm(residual, update, layer.attention_norm, self._epsilon)
            queries = kernels.rope_and_store(index, layer.qkv(normed), layer.rope)
            attended = kernels.attend(index, queries)
            if layer is self._layers[-1]:  # the other rows were needed only for their keys and values
                attended, residual = attended[kernels.logit_rows], residual[kernels.logit_rows]
            update = layer.attention_out(attended)
            normed = kernels.add_and_norm(residual, update, layer.mlp_norm, self._epsilon)
            update = layer.down(kernels.silu_and_mul(layer.gate_up(normed)))
        return self._head(kernels.add_and_norm(residual, update, self._final_norm, self._epsilon))


def _mlp_projections(block: Any) -> list[nn.Linear]:
    if hasattr(block, "shared_mlp"):
        return [block.shared_mlp.input_linear, block.shared_mlp.output_linear]
    return [block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj]


def _scaled(linear: _Linear, scale: float) -> _Linear:
    """Scales the output. Folding the scale into the weights would round them again."""
    return linear if scale == 1 else lambda inputs: linear(inputs).mul_(scale)
