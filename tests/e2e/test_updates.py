"""A new config, and a new ingress, under requests. The shared server keeps the config, so this sorts late."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
import ray
import yaml
from pydantic import BaseModel
from ray import serve

from deployments.client import Client
from deployments.errors import GramserveError
from replicas.request import GenerationRequest
from tests.e2e.bodies import chat
from tests.e2e.server import wait_until

ONE_SLOT = "model:org--one-slot"


class Essay(BaseModel):
    text: str


async def test_the_typed_client_rides_out_the_death_of_the_ingress(server, handle):
    [ingress], [model] = server.replicas("ingress"), server.replicas("model:smol")
    client = Client("smol")
    model.suspend()  # so that the request is still in the ingress when that dies
    try:
        answer = asyncio.create_task(client.parse_async("Hi.", Essay, max_tokens=8, allow_closed_early=True))
        for _ in range(3):
            await handle.models.remote()
        ingress.kill()
    finally:
        model.resume()
    assert isinstance(await answer, Essay)


def deploy(config, folder):
    (folder / "new.yaml").write_text(yaml.safe_dump(config))
    dashboard = f"http://{ray.init(ignore_reinit_error=True).dashboard_url}"
    subprocess.run(
        [Path(sys.executable).with_name("serve"), "deploy", "-a", dashboard, folder / "new.yaml"], check=True
    )


def test_adding_an_adapter_restarts_nothing(server, handle, http, tmp_path):
    config, before = server.config, [server.replicas(name) for name in ("compilers", "model:eyes", "ingress")]
    adapters = config["applications"][0]["args"]["models"][2]["adapters"]
    adapters["added"] = adapters["tuned"]
    deploy(config, tmp_path)
    wait_until(lambda: http.get("/v1/models/added").is_success, "the adapter is listed")
    http.post("/v1/chat/completions", json=chat(model="added", max_tokens=1)).raise_for_status()
    assert [server.replicas(name) for name in ("compilers", "model:eyes", "ingress")] == before


def test_serve_deploy_replaces_only_the_changed_model_and_the_ingress(server, handle, http, tmp_path):
    config = server.config
    entry = config["applications"][0]["args"]["models"][1]
    made_for = (entry["id"], entry["max_model_len"])
    entry["max_model_len"] = 2048
    before = {name: server.replicas(name) for name in ("compilers", "model:smol", ONE_SLOT, "ingress")}

    def is_done():
        assert server.health() == 200
        http.post("/v1/chat/completions", json=chat(max_tokens=1)).raise_for_status()
        return not any(old.is_running() for old in (*before[ONE_SLOT], *before["ingress"]))

    deploy(config, tmp_path)
    wait_until(is_done, "the old replicas have gone")

    assert [name for name, old in before.items() if server.replicas(name) == old] == [
        "compilers",
        "model:smol",
    ]
    assert http.get("/v1/models").json()["data"][1]["max_model_len"] == 2048
    http.post("/v1/chat/completions", json=chat(model="org/one-slot", max_tokens=1)).raise_for_status()

    # What the old ingress would have sent.
    model = serve.get_deployment_handle(ONE_SLOT, "gramserve")
    with pytest.raises(GramserveError) as caught:
        model.generate.remote([GenerationRequest([1], 1)], None, made_for).result()
    model.shutdown()
    assert (caught.value.status, caught.value.code) == (503, "model_changed")
