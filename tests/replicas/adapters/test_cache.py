import asyncio

import pytest
import torch
from peft import IA3Config, get_peft_model
from safetensors.torch import load_file, save_file

from deployments.ingress.failures import as_gramserve_errors
from grammar_cache.request_errors import GramserveError
from replicas.adapters.files import find_adapter
from replicas.engine.adapter_cache import AdapterCache
from replicas.errors import InputError
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings
from tests.replicas.adapters.loras import save_lora
from tests.replicas.model.traffic import plain_model

PLAIN = {"r": 2, "target_modules": ["q_proj"]}


@pytest.fixture(scope="module")
def layers(tiny_model):
    return ModelRunner(EngineSettings(tiny_model(), 64)).adapted


async def refusal(layers, folder, max_bytes=1 << 20):
    with pytest.raises(InputError) as caught:
        async with AdapterCache(layers, max_bytes).using(str(folder)):
            pass
    assert str(folder) not in caught.value.message
    return caught.value.message


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "bias"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"init_lora_weights": "OLoRA"}, "OLoRA"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"alora_invocation_tokens": [1], "task_type": "CAUSAL_LM"}, "alora"),
    ],
)
async def test_another_kind_of_lora_is_refused_by_name(layers, tiny_model, tmp_path, config, cause):
    save_lora(tiny_model(), tmp_path, **PLAIN | config)
    assert cause in await refusal(layers, tmp_path)


async def test_so_are_other_methods_other_models_and_damaged_files(layers, tiny_model, tmp_path):
    assert "no adapter_config.json" in await refusal(layers, tmp_path)
    assert "is no folder" in await refusal(layers, tmp_path / "missing")
    get_peft_model(plain_model(tiny_model()), IA3Config()).save_pretrained(tmp_path)
    assert "IA3" in await refusal(layers, tmp_path)
    save_lora(tiny_model(hidden_size=48), tmp_path, **PLAIN)
    assert "made for another" in await refusal(layers, tmp_path)
    save_lora(tiny_model(num_hidden_layers=3), tmp_path, **PLAIN)
    assert "layers.2.self_attn.q_proj" in await refusal(layers, tmp_path)
    save_lora(tiny_model(), tmp_path, **PLAIN)
    assert "adapter_cache_bytes" in await refusal(layers, tmp_path, max_bytes=9)
    file = tmp_path / "adapter_model.safetensors"
    save_file({name: each * torch.inf for name, each in load_file(file).items()}, file)
    assert "not finite" in await refusal(layers, tmp_path)
    file.write_bytes(file.read_bytes()[:99])
    assert "damaged" in await refusal(layers, tmp_path)


async def test_the_cache_is_bounded_and_drops_none_that_is_in_use(layers, tiny_model, tmp_path):
    a, b, c = folders = [str(tmp_path / name) for name in "abc"]
    for seed, folder in enumerate(folders):
        save_lora(tiny_model(), folder, seed, **PLAIN)
    save_lora(tiny_model(hidden_size=48), misfit := str(tmp_path / "misfit"), **PLAIN)
    cache, order = AdapterCache(layers, 2 * layers.size_of(find_adapter(a))), []

    async def use(folder):
        async with cache.using(folder):
            order.append(folder)

    async with cache.using(b):
        async with cache.using(a) as first, cache.using(a) as again:
            await use(b)
            waiting = asyncio.create_task(use(c))
            while not cache._evicting:
                await asyncio.sleep(0.01)
            later = asyncio.create_task(use(a))  # it is here, but must not keep the other waiting
            await use(b)
            with pytest.raises(InputError, match="made for another"):
                await use(misfit)
            assert (order, set(cache.ids), first) == ([b, b], {a, b}, again)
        await asyncio.gather(waiting, later)
        assert (order, set(cache.ids)) == ([b, b, c, a], {a, b})


async def test_untrained_matrices_on_a_vision_tower_are_left_out(vision_model, tmp_path):
    folder = vision_model("gemma3")
    save_lora(folder, tmp_path, **PLAIN, init_lora_weights=True)
    assert any("vision" in module for module in find_adapter(str(tmp_path)).targets)
    files = ModelRunner(EngineSettings(folder, 64)).adapted.find(str(tmp_path))
    assert files.targets and all(module.startswith("layers.") for module in files.targets)


def test_a_hub_that_is_out_of_reach_is_worth_another_try(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(GramserveError) as caught, as_gramserve_errors():
        find_adapter("someone/lora")
    assert (caught.value.status, caught.value.code) == (503, "adapter_unavailable")
