"""Runs a model's vision tower, which is transformers' own code, a little at a time."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedConfig

from replicas.images.files import decoded
from replicas.images.processor import ImageProcessor
from replicas.model.caches.paged import AttentionSpec
from replicas.model.checkpoints.stored import bring_to
from replicas.model.linear.precision import Precision
from replicas.request import ImageFile
from replicas.scheduling.images import EncodedImage

_PRODUCTS_AT_ONCE = 1 << 32
"""About a twentieth of a second on two cores."""


def with_whole_images(config: PreTrainedConfig, attention: list[AttentionSpec]) -> list[AttentionSpec]:
    """Marks the layers in which an image's tokens all see each other."""
    text: Any = config.get_text_config()
    if config.model_type == "gemma3":
        return [replace(spec, sees_whole_images=True) for spec in attention]
    if config.model_type == "gemma4" and text.use_bidirectional_attention == "vision":
        layers = zip(attention, text.layer_types, strict=True)
        return [replace(spec, sees_whole_images=kind == "sliding_attention") for spec, kind in layers]
    return attention


class VisionTower:
    def __init__(
        self, model: Any, processor: ImageProcessor, precision: Precision, is_seen_whole: bool
    ) -> None:
        bring_to(precision.device, model)
        self.placeholder: int = model.config.image_token_id
        self._model, self._processor, self._precision = model, processor, precision
        self._is_seen_whole = is_seen_whole

    def prepare(self, file: ImageFile) -> dict[str, torch.Tensor]:
        """Any thread may call it."""
        wanted = inspect.signature(self._model.get_image_features).parameters
        return {name: each for name, each in self._processor.inputs(decoded(file)).items() if name in wanted}

    @torch.inference_mode()
    def encode(
        self, digest: bytes, inputs: dict[str, torch.Tensor], pause: Callable[[], None]
    ) -> EncodedImage:
        """`pause` is called often, and may run the text tower meanwhile."""
        device, dtype = self._precision.device, self._precision.activations
        inputs = {
            name: each.to(device, dtype if each.is_floating_point() else None)
            for name, each in inputs.items()
        }
        with _Pausing(pause):
            encoded = self._model.get_image_features(**inputs, return_dict=True)
        depths = [encoded.pooler_output, *(getattr(encoded, "deepstack_features", None) or ())]
        features = torch.stack([torch.cat([*each]) for each in depths]).float().cpu()
        rope = None
        if "image_grid_thw" in inputs:
            ones = torch.ones(1, features.shape[1], dtype=torch.long)
            rope = self._model.get_rope_index(ones, ones, inputs["image_grid_thw"].cpu())[0][:, 0].numpy()
        return EncodedImage(digest, features.numpy(), rope, self._is_seen_whole)


class _Pausing(TorchFunctionMode):
    """Pauses before each product. On a CPU, where one can take many seconds, it does them in pieces."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not linear and func is not scaled_dot_product_attention:
            return func(*args, **kwargs)
        first, second, *rest = args
        rows = first.reshape(-1, first.shape[-1]) if func is linear else first
        count = rows.shape[-2]
        size = (
            max(_PRODUCTS_AT_ONCE // (second.numel() * (1 if func is linear else 2)), 64)
            if rows.is_cpu
            else count
        )
        pieces, mask = [], kwargs.get("attn_mask")
        for start in range(0, count, size):
            self._pause()
            own = (
                {}
                if mask is None or mask.shape[-2] == 1
                else {"attn_mask": mask[..., start : start + size, :]}
            )
            pieces.append(func(rows[..., start : start + size, :], second, *rest, **kwargs | own))
        return (torch.cat(pieces, dim=-2) if pieces[1:] else pieces[0]).reshape(*first.shape[:-1], -1)
