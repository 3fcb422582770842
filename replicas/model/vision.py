"""Runs transformers' vision tower. On a CPU it runs in pieces, so that decoding goes on in between."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedConfig

from replicas.images.files import decoded
from replicas.images.processor import ImageProcessor
from replicas.model.backends.interface import Backend
from replicas.model.caches.paged import AttentionSpec
from replicas.model.checkpoints.stored import materialise
from replicas.model.precision import Precision
from replicas.request import ImageFile
from replicas.scheduling.images import EncodedImage

_PRODUCTS_AT_ONCE = 1 << 32
"""Multiply-adds in one piece: about a tenth of a second on two cores."""
_LEAST_ROWS = 64

_Pieces = Callable[[torch.Tensor, int], Iterator[slice]]


def with_bidirectional_images(
    config: PreTrainedConfig, attention: list[AttentionSpec]
) -> list[AttentionSpec]:
    """Marks the layers in which attention is bidirectional within an image."""
    text: Any = config.get_text_config()
    if config.model_type == "gemma3":
        return [replace(spec, has_bidirectional_images=True) for spec in attention]
    if config.model_type == "gemma4" and text.use_bidirectional_attention == "vision":
        layers = zip(attention, text.layer_types, strict=True)
        return [replace(spec, has_bidirectional_images=kind == "sliding_attention") for spec, kind in layers]
    return attention


class VisionTower:
    def __init__(self, model: Any, processor: ImageProcessor, backend: Backend, is_seen_whole: bool) -> None:
        precision, self._in_pieces = backend.precision, backend.encodes_images_in_pieces
        self._pause: Callable[[], None] = lambda: None
        for path, module in list(model.named_modules()):
            if type(module) is nn.Linear:
                model.set_submodule(path, _Linear(module, precision, self._pieces))
        materialise(precision.device, model)
        self.placeholder: int = model.config.image_token_id
        depths = 1 + len(getattr(model.config.vision_config, "deepstack_visual_indexes", None) or ())
        self.token_bytes: int = depths * model.config.get_text_config().hidden_size * torch.float32.itemsize
        """The bytes that one token of an encoded image takes."""
        self._model, self._processor, self._precision = model, processor, precision
        self._is_seen_whole = is_seen_whole

    def prepare(self, file: ImageFile) -> dict[str, torch.Tensor]:
        """Decodes and preprocesses an image. Thread-safe."""
        wanted = inspect.signature(self._model.get_image_features).parameters
        return {name: each for name, each in self._processor.inputs(decoded(file)).items() if name in wanted}

    @torch.inference_mode()
    def encode(
        self, digest: bytes, inputs: dict[str, torch.Tensor], pause: Callable[[], None]
    ) -> EncodedImage:
        """`pause` is called between pieces, and may run steps of the text model."""
        device, dtype = self._precision.device, self._precision.activations
        inputs = {
            name: each.to(device, dtype if each.is_floating_point() else None)
            for name, each in inputs.items()
        }

        def outside_the_mode() -> None:
            with torch._C.DisableTorchFunction():
                pause()

        self._pause = outside_the_mode
        with _AttentionInPieces(partial(_pieces, pause, self._in_pieces)):
            tiles = _by_tile(inputs) if self._in_pieces else [inputs]
            features = torch.cat([self._features(tile) for tile in tiles], dim=1)
        rope = None
        if "image_grid_thw" in inputs:
            ones = torch.ones(1, features.shape[1], dtype=torch.long)
            rope = self._model.get_rope_index(ones, ones, inputs["image_grid_thw"].cpu())[0][:, 0].numpy()
        return EncodedImage(digest, features.numpy(), rope, self._is_seen_whole)

    def _pieces(self, rows: torch.Tensor, products_each: int) -> Iterator[slice]:
        return _pieces(self._pause, self._in_pieces, rows, products_each)

    def _features(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        encoded = self._model.get_image_features(**inputs, return_dict=True)
        depths = [encoded.pooler_output, *(getattr(encoded, "deepstack_features", None) or ())]
        return torch.stack([torch.cat([*each]) for each in depths]).float().cpu()


def _by_tile(inputs: dict[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    """Splits SmolVLM's input into its tiles, which are independent. One tile stays in a CPU's cache."""
    pixels = inputs["pixel_values"]
    if pixels.ndim != 5:
        return [inputs]
    return [{name: each[:, [tile]] for name, each in inputs.items()} for tile in range(pixels.shape[1])]


def _pieces(
    pause: Callable[[], None], splits: bool, rows: torch.Tensor, products_each: int
) -> Iterator[slice]:
    """Slices `rows`, pausing before each slice. On a CPU, one call on all rows can take many seconds."""
    count = rows.shape[-2]
    size = max(_PRODUCTS_AT_ONCE // products_each, _LEAST_ROWS) if splits else count
    for start in range(0, count, size):
        pause()
        yield slice(start, start + size)


class _Linear(nn.Module):
    """Our linear layer, which is several times as fast as torch's on a CPU. Never below 8 bits."""

    def __init__(self, module: nn.Linear, precision: Precision, pieces: _Pieces) -> None:
        super().__init__()
        self.weight = torch.empty(0, dtype=precision.activations, device=precision.device)
        """A dummy: some towers read their dtype from it."""
        self._multiply = precision.linear(module.weight, module.bias, is_head=True).forward
        self._size, self._pieces = module.weight.numel(), pieces

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = [self._multiply(rows[piece]) for piece in self._pieces(rows, self._size)]
        return (torch.cat(outputs) if outputs[1:] else outputs[0]).view(*inputs.shape[:-1], -1)


class _AttentionInPieces(TorchFunctionMode):
    def __init__(self, pieces: _Pieces) -> None:
        self._pieces = pieces

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not scaled_dot_product_attention:
            return func(*args, **kwargs)
        (queries, keys, *rest), mask, outputs = args, kwargs.get("attn_mask"), []
        for piece in self._pieces(queries, keys.numel()):
            own_mask = {} if mask is None or mask.shape[-2] == 1 else {"attn_mask": mask[..., piece, :]}
            outputs.append(func(queries[..., piece, :], keys, *rest, **kwargs | own_mask))
        return torch.cat(outputs, dim=-2)
