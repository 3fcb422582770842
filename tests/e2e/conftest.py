import json
from pathlib import Path

import httpx
import openai
import pytest
import ray
from ray import serve

from replicas.model.checkpoints.files import model_folder
from tests.conftest import TEST_MODEL
from tests.e2e.server import API_KEY, LOOPBACK_ONLY, serve_run
from tests.replicas.adapters.loras import save_lora

# A start takes most of a minute, so all tests share one server.
ARGS = {
    "models": [
        {"id": TEST_MODEL, "name": "smol", "quantization": "int8"},
        {
            "name": "org/one-slot",
            "quantization": "int8",
            "max_batch_size": 1,
            "max_queued_requests": 16,
            "max_model_len": 4096,
            "kv_cache_bytes": "256MiB",
            "autoscaling_config": {
                "max_replicas": 2,
                "target_ongoing_requests": 4,
                "upscale_delay_s": 6,  # longer than the bursts of other tests
                "downscale_delay_s": 1,
                "metrics_interval_s": 1,
                "look_back_period_s": 2,
            },
        },
        {"name": "eyes", "tensor_parallel": 2, "num_gpus": 0, "dtype": "float32", "kv_cache_bytes": "4MiB"},
    ],
    "compilers": {"timeout_s": 5},
}


def thinking_model(folder):
    """The default model, with a template that opens a thought if asked to."""
    source = Path(model_folder(TEST_MODEL, weights=True))
    for file in source.glob("*.*"):
        (folder / file.name).symlink_to(file)
    template = json.loads((source / "tokenizer_config.json").read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(
        template + "{{ '<think>' if enable_thinking else '<think></think>' }}"
    )
    return str(folder)


@pytest.fixture(scope="package")
def server(tmp_path_factory, vision_model):
    ARGS["models"][1]["id"] = thinking_model(tmp_path_factory.mktemp("thinker"))
    save_lora(
        eyes := vision_model("qwen3_vl"),
        lora := tmp_path_factory.mktemp("lora"),
        r=4,
        target_modules=["q_proj", "down_proj"],
    )
    ARGS["models"][2] |= {"id": eyes, "adapters": {"tuned": str(lora)}}
    with serve_run(ARGS) as running:
        yield running


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=API_KEY, max_retries=0, timeout=120) as client:
        yield client


@pytest.fixture
def http(server):
    with httpx.Client(
        base_url=server.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=120
    ) as http:
        yield http


@pytest.fixture(scope="module")
def handle(server):
    """The test process joins the server's cluster as a second Ray job."""
    with pytest.MonkeyPatch.context() as environment:
        for name, value in LOOPBACK_ONLY.items():
            environment.setenv(name, value)
        with ray.init(address=server.ray_address, log_to_driver=False):
            handle = serve.get_app_handle("gramserve")
            yield handle
            handle.shutdown()  # Or its background thread would start a new cluster to report to.
