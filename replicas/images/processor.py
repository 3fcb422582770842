"""Wraps transformers' processor, for images only. Constructing an `ImageProcessor` imports torch."""

import json
import math
import sys
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import transformers
from PIL import Image, ImageOps
from transformers.utils.import_utils import is_torchvision_available

from grammar_cache.tokens.pretrained import read_config, read_tokenizer
from replicas.images.files import refusal

FAMILIES = ("idefics3", "mistral3", "gemma3", "gemma4", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")


def supports_images(folder: str) -> bool:
    """Whether the model is of a supported vision family, and has a vision tower and a processor."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    has_processor = any(Path(folder).glob("*processor_config.json"))
    return config.get("model_type") in FAMILIES and bool(config.get("vision_config")) and has_processor


class ImageProcessor:
    def __init__(self, folder: str) -> None:
        config = read_config(folder)
        processor_class: Any = _processor_class(config)
        # Mistral 3's tower fails on a picture that makes only one token.
        is_mistral = config.model_type == "mistral3"
        self._least_side = (
            2 * config.spatial_merge_size * config.vision_config.patch_size if is_mistral else 0
        )

        class ForImages(processor_class):  # type: ignore[misc]
            def check_argument_for_proper_class(self, *_: object) -> None:
                """Skips the check: the video and audio parts need torchvision, so we pass dummies."""

        parts: dict[str, Any] = dict.fromkeys(processor_class.get_attributes(), False)
        parts["tokenizer"] = read_tokenizer(folder)
        # Always Pillow: torchvision resizes differently, so nodes that have it would disagree with the rest.
        parts["image_processor"] = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
        self._family, self._resizer = config.model_type, parts["image_processor"]
        self._processor = ForImages.from_pretrained(folder, trust_remote_code=False, **parts)
        self.placeholder: str = self._processor.image_token
        """What the chat template writes for an image."""
        self.text_for = lru_cache(maxsize=4096)(self._text_for)

    def inputs(self, image: Image.Image) -> dict[str, Any]:
        """The vision tower's inputs for one image."""
        return dict(self._process(image, return_tensors="pt"))

    def max_scale(self, size: tuple[int, int]) -> float:
        """The largest scale that the processor keeps, ignoring its grid. Below 1, it shrinks the image."""
        (width, height), resizer = size, self._resizer
        match self._family:
            case "gemma3":
                return float(min(resizer.size["width"] / width, resizer.size["height"] / height))
            case "gemma4":
                side = resizer.patch_size * resizer.pooling_kernel_size
                return math.sqrt(resizer.max_soft_tokens * side**2 / (width * height))
            case "idefics3" if not resizer.do_image_splitting:
                return float(resizer.max_image_size["longest_edge"] / max(size))
            case "idefics3" | "mistral3":
                return float(resizer.size["longest_edge"] / max(size))
        return math.sqrt(resizer.size["longest_edge"] / (width * height))  # Qwen's is an area

    def _text_for(self, size: tuple[int, int]) -> str:
        """The text that replaces the placeholder. It depends only on the image's size."""
        processed = self._process(Image.new("RGB", size), return_text_replacement_offsets=True)
        return str(processed["text_replacement_offsets"][0][0]["replacement"])

    def _process(self, image: Image.Image, **options: Any) -> Any:
        if max(image.size) < self._least_side:
            image = ImageOps.contain(image, (self._least_side, self._least_side))
        try:
            return self._processor(images=[image], text=[self.placeholder], **options)
        except (ValueError, ArithmeticError) as error:
            raise refusal(f"is refused by the model's processor ({error!s:.200})") from None


def _processor_class(config: Any) -> Any:
    if config.model_type != "mistral3" or is_torchvision_available():
        return transformers.PROCESSOR_MAPPING[type(config)]
    # Pixtral's processor imports one function from the torchvision module. The Pillow module has it too.
    package = "transformers.models.pixtral"
    sys.modules[f"{package}.image_processing_pixtral"] = import_module(
        f"{package}.image_processing_pil_pixtral"
    )
    return import_module(f"{package}.processing_pixtral").PixtralProcessor
