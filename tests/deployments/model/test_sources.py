"""Every process of a deployment reads the files that its model and its adapters had when it was built."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import save_file

from deployments.config import AppConfig, ModelConfig
from deployments.ingress import deployment as ingress
from deployments.model.adapters import read_adapter_specs
from deployments.model.reading import read_model_spec
from deployments.model.settings import engine_settings
from grammar_cache.request_errors import GramserveError
from gramserve.command.launch.preflight import prepare
from replicas.adapters.bases import is_another_model
from replicas.adapters.files import find_adapter
from replicas.errors import EngineStartError, InputError
from replicas.model.checkpoints.files import model_folder, pinned_model
from tests.hub import local_hub
from tests.replicas.families import family_tokenizer, save_family
from tests.replicas.model.checkpoints.sample_inputs import SAMPLES

HI = {"messages": [{"role": "user", "content": "Hi"}]}
ECHO = b"{% for message in messages %}{{ message.content }}{% endfor %}"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = save_family("plain", tmp_path_factory.mktemp("base"))
    Path(folder, "model.safetensors").write_bytes(b"old")
    return folder


def save_adapter(folder, rank=1, **config):
    folder.mkdir(exist_ok=True)
    shapes = {"A": (rank, 32), "B": (32, rank)}
    matrices = {f"q_proj.lora_{which}.weight": torch.ones(shape) for which, shape in shapes.items()}
    save_file(matrices, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "lora_alpha": 1} | config))
    return folder


def weights_of(model_id):
    return Path(model_folder(model_id, weights=True), "model.safetensors").read_bytes()


@pytest.fixture
def serving(monkeypatch):
    """Gives an ingress with no Ray, and the handle of its compilers."""
    for name in ("set_up_grpc", "silence_client_errors", "Metrics", "wait_to_take_over"):
        monkeypatch.setattr(ingress, name, Mock())

    async def serve(spec):
        served = ingress.Ingress([spec], [Mock()], Mock(), AppConfig(models=[spec.config]), [1])
        adapters = {name: each._asdict() for name, each in read_adapter_specs(spec).items()}
        await served.reconfigure(json.loads(json.dumps({spec.config.served_name: adapters})))
        return served

    return serve


async def prompt_of(served, model="", **fields):
    tokens = (await served.tokenize({"model": model, **HI, **fields}))["tokens"]
    return (await served.detokenize({"model": model, "tokens": tokens}))["prompt"]


async def test_a_push_does_not_reach_the_replicas_that_start_after_it(hub, base, serving, monkeypatch):
    hub.push("org/model", base, {"chat_template.jinja": b"old " + ECHO})
    spec = read_model_spec(config := ModelConfig(id="org/model"))
    hub.push("org/model", base, {"chat_template.jinja": b"new " + ECHO, "model.safetensors": b"new"})
    hub.use_another_node()
    monkeypatch.setattr("ray.get_runtime_context", lambda: Mock(get_assigned_resources=dict))
    assert weights_of(engine_settings(spec).model_id) == b"old"
    assert await prompt_of(before := await serving(spec)) == "old Hi"

    rebuilt = read_model_spec(config)
    assert weights_of(rebuilt.source) == b"new"
    assert await prompt_of(after := await serving(rebuilt)) == "new Hi"
    assert rebuilt.identity != spec.identity
    assert len({each._models["org/model"]._compilers.keyed(None).key for each in (before, after)}) == 2


@pytest.mark.parametrize("lists_commits", [True, False])
def test_a_revision_is_a_branch_or_a_commit(hub, base, lists_commits):
    hub.lists_commits = lists_commits
    first = hub.push("org/model", base)
    proposed = hub.push("org/model", base, {"model.safetensors": b"proposed"}, branch="refs/pr/1")
    hub.push("org/model", base, {"model.safetensors": b"new"})
    for _ in ("from the hub", "from the disk"):
        ids = ["org/model@refs/pr/1", f"org/model@{first}", "org/model@main"]
        assert list(map(weights_of, ids)) == [b"proposed", b"old", b"new"]
        assert pinned_model(ids[0]) == f"org/model@{proposed}"
        hub.go_out_of_reach()


def test_a_pinned_model_that_is_on_disk_is_found_in_silence(hub, base, capsys):
    hub.push("org/model", base)
    assert weights_of(source := pinned_model("org/model")) == b"old"
    assert "Fetching" in capsys.readouterr().err
    assert (weights_of(source), capsys.readouterr().err) == (b"old", "")


def test_a_revision_that_does_not_exist_is_named(hub, base):
    hub.push("org/model", base)
    with pytest.raises(EngineStartError, match="org/model@v9 names no branch, tag or commit"):
        pinned_model("org/model@v9")


def test_a_gguf_file_has_a_revision_too(hub):
    old, new = ((SAMPLES / name).read_bytes() for name in ("qwen2.gguf", "llama.gguf"))
    commit = hub.push("org/tiny", files={"tiny-Q8_0.gguf": old}, branch="v1")
    hub.push("org/tiny", files={"tiny-Q8_0.gguf": new})
    for each in ("org/tiny:Q8_0@v1", "org/tiny@v1:Q8_0", "org/tiny/tiny-Q8_0.gguf@v1"):
        assert (pinned := pinned_model(each)).endswith(f"@{commit}")
        assert Path(model_folder(pinned), "model.gguf").read_bytes() == old


def test_a_folder_may_hold_an_at_sign_and_is_pinned_to_its_files(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "me@work" / "model@v2")
    (folder / "model.safetensors").write_bytes(weights := bytes(8 << 20))
    pinned = pinned_model(str(folder))
    (folder / "results.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(weights)
    assert model_folder(pinned) == str(folder)
    (folder / "model.safetensors").write_bytes(weights[: 7 << 20] + b"1" * (1 << 20))
    with pytest.raises(EngineStartError, match="holds other files than at the start"):
        model_folder(pinned)
    assert model_folder(pinned_model(str(folder))) == str(folder)


async def test_a_template_for_tools_is_downloaded_and_no_other_folder(hub, base, serving):
    files = {"additional_chat_templates/tool_use.jinja": b"{{ tools | tojson }}" + ECHO}
    hub.push("org/model", base, files | {"onnx/model.safetensors": b"", "adapters/config.json": b""})
    served = await serving(spec := read_model_spec(ModelConfig(id="org/model")))
    tools = [{"type": "function", "function": {"name": "ring"}}]
    assert (await prompt_of(served, tools=tools)).startswith('[{"type": "function"')
    assert "Hi" in await prompt_of(served)
    folders = [each.name for each in Path(model_folder(spec.source, weights=True)).iterdir() if each.is_dir()]
    assert folders == ["additional_chat_templates"]


def test_adapters_are_pinned_too(hub, base, tmp_path):
    hub.push("org/lora", folder := save_adapter(tmp_path / "lora", rank=1))
    spec = read_model_spec(ModelConfig(id=base, adapters={"hub": "org/lora", "local": str(folder)}))
    adapters = read_adapter_specs(spec)
    hub.push("org/lora", save_adapter(folder, rank=2))
    hub.use_another_node()
    assert find_adapter(adapters["hub"].source).targets["q_proj"].rank == 1
    with pytest.raises(InputError, match="served: it holds other files"):
        find_adapter(adapters["local"].source)
    assert {
        find_adapter(each.source).targets["q_proj"].rank for each in read_adapter_specs(spec).values()
    } == {2}


def test_an_adapter_that_cannot_be_pinned_stops_the_build(hub, base):
    hub.go_out_of_reach()
    with pytest.raises(EngineStartError, match=r"adapter 'mine'.*out of reach"):
        read_adapter_specs(read_model_spec(ModelConfig(id=base, adapters={"mine": "org/lora"})))


async def test_an_adapter_brings_its_own_template_and_so_its_dialect(hub, base, serving, tmp_path):
    family_tokenizer("hermes").save_pretrained(own := save_adapter(tmp_path / "own"))
    family_tokenizer("plain").save_pretrained(same := save_adapter(tmp_path / "same"))
    hub.push("org/lora", own)
    adapters = {"own": "org/lora", "same": str(same), "none": str(save_adapter(tmp_path / "none"))}
    served = await serving(read_model_spec(ModelConfig(id=base, adapters=adapters)))
    written = family_tokenizer("hermes").apply_chat_template(
        HI["messages"], tokenize=False, add_generation_prompt=True
    )
    prompts = [await prompt_of(served, name) for name in ("own", "same", "none")]
    assert prompts[0] == written != await prompt_of(served) == prompts[1] == prompts[2]
    formats = [card["dialect"]["tool_format"] for card in (await served.models())["data"]]
    assert formats == ["generic", "hermes", "generic", "generic"]


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [({"additional_special_tokens": ["<|new|>"]}, "writes <|new|>"), ({"eos_token": "!"}, "answer with !")],
)
def test_a_template_is_refused_if_it_needs_the_adapters_own_tokens(base, tmp_path, tokens, cause):
    (tokenizer := family_tokenizer("plain")).add_special_tokens(tokens)
    tokenizer.chat_template = "<|new|>"
    tokenizer.save_pretrained(save_adapter(tmp_path))
    spec = read_model_spec(ModelConfig(id=base, adapters={"mine": str(tmp_path)}))
    assert cause in read_adapter_specs(spec)["mine"].refusal


def test_an_end_that_the_model_does_not_stop_at_is_refused_under_the_models_template_too(base, tmp_path):
    (save_adapter(tmp_path) / "tokenizer_config.json").write_text('{"eos_token": "!"}')
    spec = read_model_spec(ModelConfig(id=base, adapters={"mine": str(tmp_path)}))
    assert "answer with !" in read_adapter_specs(spec)["mine"].refusal


async def test_a_template_writes_the_special_tokens_that_the_adapter_names(base, serving, tmp_path):
    settings = {"bos_token": {"content": "<turn>"}, "chat_template": "\n{{ bos_token }}" + ECHO.decode()}
    (save_adapter(tmp_path) / "tokenizer_config.json").write_text(json.dumps(settings))
    served = await serving(read_model_spec(ModelConfig(id=base, adapters={"mine": str(tmp_path)})))
    assert await prompt_of(served, "mine") == "\n<turn>Hi"


async def test_an_adapter_for_another_base_is_refused_and_the_model_still_served(
    hub, base, serving, tmp_path
):
    hub.push("org/model-1b-instruct", base)
    save_adapter(tmp_path / "lora", base_model_name_or_path="org/model-1b")
    config = ModelConfig(id="org/model-1b-instruct", adapters={"mine": str(tmp_path / "lora")})
    with pytest.raises(EngineStartError, match=r"adapter 'mine'.*made for model-1b\."):
        prepare(config, print)
    served = await serving(read_model_spec(config))
    with pytest.raises(GramserveError, match="made for model-1b") as caught:
        await served.chat({"model": "mine", **HI})
    assert (caught.value.status, caught.value.code) == (400, "unsupported_adapter")
    assert "Hi" in await prompt_of(served)


LLAMA = "meta-llama/Llama-3.1-8B-Instruct"


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        (LLAMA, f"{LLAMA}@v2", False),
        (LLAMA, "unsloth/Meta-Llama-3.1-8B-Instruct-unsloth-bnb-4bit", False),
        (LLAMA, "hugging-quants/Meta-Llama-3.1-8B-Instruct-AWQ-INT4", False),
        (LLAMA, "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16", False),
        (LLAMA, "/cache/models--meta-llama--Llama-3.1-8B-Instruct/snapshots/0e9e", False),
        (LLAMA, "/models/llama-8b-prod-20260101/", False),
        (LLAMA, "/models/Llama-3.1-8B-Instruct-Q4_K_M.gguf", False),
        (LLAMA, "/runs/7/checkpoint-500", False),
        ("google/gemma-3-4b-it", "bartowski/google_gemma-3-4b-it-GGUF:Q4_K_M", False),
        ("google/gemma-3-4b-it", "/models/gemma3-4b-instruct", False),
        ("Qwen/Qwen3-30B-A3B", "Qwen/Qwen3-30B-A3B-FP8", False),
        (LLAMA, "meta-llama/Llama-3.1-8B", True),
        (LLAMA, "meta-llama/Meta-Llama-3-8B-Instruct", True),
        (LLAMA, "/cache/models--meta-llama--Llama-3.1-8B/snapshots/0e9e", True),
        ("meta-llama/Llama-3.1-8B", "NousResearch/Hermes-3-Llama-3.1-8B", True),
        ("Qwen/Qwen2.5-7B", "/models/Qwen2.5-7B-Instruct", True),
        ("Qwen/Qwen2.5-7B-Instruct", "/models/Qwen2.5-Coder-7B-Instruct", True),
        ("ibm-granite/granite-4.0-350m", "ibm-granite/granite-4.0-350m-base", True),
    ],
)
def test_a_base_is_known_under_its_other_names(first, second, differ):
    assert is_another_model(first, second) == is_another_model(second, first) == differ
