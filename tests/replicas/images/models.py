"""A tiny vision model of each family, with the config of its real processor."""

import io
import json
from copy import deepcopy

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

from deployments.dialect.message import IMAGE_MARK, Message
from deployments.dialect.prompts import PromptEncoder
from replicas.images.files import inspected
from replicas.images.processor import ImageProcessor
from replicas.scheduling.images import placed
from replicas.scheduling.sequence import Sequence
from tests.replicas.model.architectures import DELTA_NET, GEMMA_4, HALF_WINDOWED, SHARED_EXPERT, VISION

IMAGE = 257
"""Each family's first special token, after the one that ends an answer."""
TEMPLATE = (
    "{%% for m in messages %%}{{ m.role }}: {%% if m.content is string %%}{{ m.content }}{%% else %%}"
    "{%% for part in m.content %%}{{ '%s' if part.type == 'image' else part.text }}"
    "{%% endfor %%}{%% endif %%}<end>{%% endfor %%}assistant: "
)
_GRID = {
    "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
}
_QWEN_VISION = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 4}
_QWEN_VISION |= {"out_hidden_size": 32, "num_position_embeddings": 16}


def _qwen(text, **vision):
    return {
        "config": {"text_config": text | _GRID, "vision_config": _QWEN_VISION | vision},
        "tokens": {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"},
        "written": "[<|image_pad|>]",
        "images": {
            "image_processor_type": "Qwen2VLImageProcessorFast",
            "patch_size": 4,
            "size": {"shortest_edge": 64, "longest_edge": 2000},
        },
    }


FAMILIES = {
    "idefics3": {
        "config": {
            "text_config": {"model_type": "llama"},
            "vision_config": VISION | {"image_size": 16, "patch_size": 4},
            "scale_factor": 2,
            "pad_token_id": None,
        },
        "tokens": {
            "image_token": "<image>",
            "fake": "<fake_token_around_image>",
            "utterance": "<end_of_utterance>",
        },
        "written": "<image>",
        "images": {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}},
        "processor": {"image_seq_len": 4},
    },
    "mistral3": {
        "config": {
            "text_config": {"model_type": "mistral", "sliding_window": None},
            "vision_config": VISION | {"patch_size": 4, "image_size": 64, "head_dim": 8},
        },
        "tokens": {"image_token": "[IMG]", "row": "[IMG_BREAK]", "last": "[IMG_END]"},
        "written": "[IMG]",
        "images": {"patch_size": 4, "size": {"longest_edge": 40}},
        "processor": {"patch_size": 4, "spatial_merge_size": 2},
    },
    "gemma3": {
        "config": {
            "text_config": HALF_WINDOWED,
            "vision_config": VISION | {"image_size": 20, "patch_size": 4},
            "mm_tokens_per_image": 25,
        },
        "tokens": {
            "image_token": "<image_soft_token>",
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
        },
        "written": "<start_of_image>",
        "images": {"size": {"height": 20, "width": 20}},
        "processor": {"image_seq_length": 25},
    },
    "gemma4": {
        "config": {
            "text_config": GEMMA_4 | {"pad_token_id": 0, "use_bidirectional_attention": "vision"},
            "vision_config": VISION
            | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 64},
        },
        "tokens": {
            "image_token": "<|image|>",
            "boi_token": "<|image>",
            "eoi_token": "<image|>",
            "video": "<|video|>",
            "boa_token": "<|audio>",
            "eoa_token": "<audio|>",
        },
        "written": "<|image|>",
        "images": {"patch_size": 2, "max_soft_tokens": 70},
    },
    "qwen3_vl": _qwen({}, deepstack_visual_indexes=[0, 1]),
    "qwen3_vl_moe": _qwen(
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
        deepstack_visual_indexes=[0],
    ),
    "qwen3_5": _qwen(DELTA_NET),
    "qwen3_5_moe": _qwen(DELTA_NET | SHARED_EXPERT),
}


def save_vision_model(name, folder, shape, tokenizer):
    family = deepcopy(FAMILIES[name])
    torch.manual_seed(0)
    family["config"]["text_config"] = shape | family["config"]["text_config"]
    model = AutoModelForImageTextToText.from_config(
        AutoConfig.for_model(name, image_token_id=IMAGE, **family["config"])
    )
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.add_special_tokens({"eos_token": "<end>", "pad_token": "<end>"})
    tokenizer.add_tokens(list(family["tokens"].values()), special_tokens=True)
    tokenizer.chat_template = TEMPLATE % family["written"]
    tokenizer.save_pretrained(folder)
    named = {key: token for key, token in family["tokens"].items() if key.endswith("_token")}
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"extra_special_tokens": named}))
    (folder / "preprocessor_config.json").write_text(json.dumps(family["images"]))
    (folder / "processor_config.json").write_text(json.dumps(family.get("processor", {})))
    return str(folder)


def picture(seed, size=(40, 24)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sequences_with_images(runner, folder):
    """A maker of sequences from texts and pictures' seeds, and the logits of transformers' own pipeline."""
    processor, tokenizer = ImageProcessor(folder), AutoTokenizer.from_pretrained(folder)
    encoder = PromptEncoder(tokenizer, 512, image_placeholder=processor.placeholder)
    plain = AutoModelForImageTextToText.from_pretrained(folder, dtype="float32", attn_implementation="eager")
    inputs_of = {}

    def sequence(*parts):
        pictures = [
            picture(each, (24, 32) if each == 2 else (40, 24)) for each in parts if isinstance(each, int)
        ]
        files = [inspected(saved(each), 10**6) for each in pictures]
        content = "".join(each if isinstance(each, str) else IMAGE_MARK for each in parts)
        tokens = encoder.chat(
            [Message("user", content)], {}, images=[processor.text_for(f.size) for f in files]
        )
        theirs = [
            {"type": "text", "text": each} if isinstance(each, str) else {"type": "image"} for each in parts
        ]
        text = tokenizer.apply_chat_template([{"role": "user", "content": theirs}], tokenize=False)
        inputs = processor._processor(
            text=[text], images=[pictures] if pictures else None, return_tensors="pt"
        )
        assert inputs["input_ids"][0].tolist() == tokens
        encoded = [
            runner.vision.encode(file.digest, runner.vision.prepare(file), lambda: None) for file in files
        ]
        made = Sequence(tokens, images=placed(encoded, tokens, runner.vision.placeholder))
        inputs_of[made.images] = inputs
        return made

    def reference(sequence, tokens):
        inputs = {name: each for name, each in inputs_of[sequence.images].items() if name != "attention_mask"}
        kinds = {name: (tokens == IMAGE).long() for name in inputs if name.endswith("token_type_ids")}
        return plain(**inputs | kinds | {"input_ids": tokens}, use_cache=False).logits

    return sequence, reference
