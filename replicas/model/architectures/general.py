"""The general path: transformers' model code, with our attention, recurrent and linear layers."""

from itertools import count
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from replicas.model.architectures.experts import GroupedExperts, is_experts
from replicas.model.architectures.latent import use_latent_cache
from replicas.model.architectures.linear_layers import LinearLayers
from replicas.model.architectures.long_rope import LongRope
from replicas.model.architectures.mixing import run_packed
from replicas.model.architectures.recurrent import route_recurrent_layers
from replicas.model.backends.interface import Backend, Kernels
from replicas.model.caches.layout import CacheNeeds
from replicas.model.caches.paged import AttentionSpec
from replicas.model.caches.recurrent import Recurrence, StateShape
from replicas.model.checkpoints.stored import is_quantised, materialise
from replicas.scheduling.batch import ImageRows
from replicas.transfer import upload


class GeneralDecoder:
    def __init__(
        self, model: Any, backend: Backend, layers: LinearLayers, needs: CacheNeeds, max_model_len: int
    ) -> None:
        self._specs = needs.attention
        route_recurrent_layers(model)
        use_latent_cache(model)
        _replace_linear_layers(model, backend, layers)
        materialise(backend.device, model)
        self._model = model
        self._images: ImageRows | None = None
        model.get_decoder().register_forward_pre_hook(self._merge_image_features, with_kwargs=True)
        self._long_rope = None
        if needs.short_rope_length:
            body = model.get_decoder()
            self._long_rope = LongRope(
                body.rotary_emb, needs.short_rope_length, max_model_len, backend.device
            )
            body.rotary_emb = self._long_rope

    def __call__(self, kernels: Kernels) -> torch.Tensor:
        if self._long_rope:
            self._long_rope.is_long = kernels.long_rope
        mixers, self._images = _Mixers(kernels, self._specs), kernels.images
        return run_packed(self._model, kernels.token_ids, kernels.rope_positions, kernels.logit_rows, mixers)

    def _merge_image_features(
        self, body: nn.Module, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """A pre-hook of the text model: overwrites the placeholders' embeddings with image features."""
        if (images := self._images) is None:
            return args, kwargs
        embedded = kwargs["inputs_embeds"]
        rows = upload(images.rows, embedded.device)
        embedded[0, rows], *deeper = upload(images.features, embedded.device).type_as(embedded)
        if images.rope is not None:
            kwargs["position_ids"] = kwargs["position_ids"].repeat(len(images.rope), 1, 1)
            kwargs["position_ids"][:, 0, rows] = upload(images.rope, embedded.device)
        if deeper:
            is_image = torch.zeros_like(embedded[..., 0], dtype=torch.bool).index_fill_(1, rows, True)
            kwargs |= {"visual_pos_masks": is_image, "deepstack_visual_embeds": deeper}
        return args, kwargs


class _Mixers:
    def __init__(self, kernels: Kernels, specs: list[AttentionSpec]) -> None:
        self._kernels = kernels
        self.min_scan_chunk = kernels.min_scan_chunk
        self._attention_layers = enumerate(specs)
        self._recurrent_layers = count()

    def attend(
        self, module: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, **extras: Any
    ) -> torch.Tensor:
        layer, spec = next(self._attention_layers)
        queries, keys, values = (each[0].transpose(0, 1) for each in (queries, keys, values))
        if spec.is_latent:
            queries = module.latent.absorb(queries)
        narrower = spec.head_size - values.shape[2]
        if spec.shares_kv_with is None:
            self._kernels.store(layer, keys, pad(values, (0, narrower)) if narrower else values)
        attended = self._kernels.attend(layer, queries.contiguous(), extras.get("s_aux")).view_as(queries)
        attended = module.latent.expand(attended) if spec.is_latent else attended[..., : values.shape[2]]
        return attended.contiguous()[None]

    def scan(self, recurrence: Recurrence, state: StateShape, *inputs: torch.Tensor) -> torch.Tensor:
        return self._kernels.scan(next(self._recurrent_layers), recurrence, *inputs)


def _replace_linear_layers(module: nn.Module, backend: Backend, layers: LinearLayers) -> None:
    child: Any
    for name, child in module.named_children():
        if type(child) is nn.Linear:  # a subclass may compute something else
            setattr(module, name, layers.of(child))
        elif is_experts(child):
            experts = _fast_experts(child, backend)
            setattr(module, name, child.around(experts) if hasattr(child, "around") else experts)
        else:
            _replace_linear_layers(child, backend, layers)


def _fast_experts(experts: Any, backend: Backend) -> Any:
    if not backend.has_grouped_matmul or backend.precision.bits or is_quantised(experts.down_proj):
        return GroupedExperts(experts, backend.precision)
    experts.config._experts_implementation = "grouped_mm"
    return experts
