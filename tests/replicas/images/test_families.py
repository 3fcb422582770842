"""Whatever the scheduler does, tokens and logits are those of transformers' processor and model."""

import pytest
from PIL import Image

from replicas.images import processor
from replicas.images.files import inspected
from replicas.model import vision
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings
from tests.replicas.images.models import saved, sequences_with_images
from tests.replicas.model.traffic import Traffic


def traffic_of(folder, step_tokens, cache_bytes=1 << 21):
    runner = ModelRunner(
        EngineSettings(folder, 400, "float32", cache_bytes, max_step_tokens=step_tokens, takes_images=True)
    )
    sequence, reference = sequences_with_images(runner, folder)
    return sequence, Traffic(runner, folder, step_tokens, 2e-3, reference)


@pytest.mark.parametrize("family", processor.FAMILIES)
def test_logits_equal_those_of_transformers(vision_model, monkeypatch, family):
    monkeypatch.setattr(vision, "_PRODUCTS_AT_ONCE", 1)
    sequence, traffic = traffic_of(vision_model(family), 80 if family == "gemma4" else 32)
    traffic.answer([sequence("Look: ", 0, "What is it?")], new_tokens=3)
    assert not traffic.seen["reuse"]
    traffic.answer([sequence("Look: ", 1, "What is it?")], new_tokens=3)  # the same tokens
    assert not traffic.seen["reuse"] or family == "idefics3"  # whose first page is all text
    chats = [("Look: ", 0, "And ", 2, 0), ("Look: ", 0, "What is it?"), (2,), ("No picture.",)]
    traffic.answer([sequence(*parts) for parts in chats], new_tokens=8, dies_at_step=4)
    assert set(+traffic.seen) >= {"chunk", "reuse", "accepted_draft", "resume"}


@pytest.mark.parametrize("family", ["mistral3", "qwen3_vl", "idefics3"])
def test_one_pixel_is_an_image_whose_size_is_known_beforehand(vision_model, family):
    settings = EngineSettings(folder := vision_model(family), 400, "float32", 1 << 21, takes_images=True)
    vision, images = ModelRunner(settings).vision, processor.ImageProcessor(folder)
    file = inspected(saved(Image.new("RGB", (1, 1))), 10**6)
    encoded = vision.encode(file.digest, vision.prepare(file), lambda: None)
    assert (
        encoded.features.nbytes == images.text_for(file.size).count(images.placeholder) * vision.token_bytes
    )


@pytest.mark.usefixtures("gpu_path")
@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl", "mistral3"])
def test_so_do_those_of_the_gpus_kernels(vision_model, family):
    sequence, traffic = traffic_of(vision_model(family), 32)
    traffic.answer([sequence(2)], new_tokens=2)
