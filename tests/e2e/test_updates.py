"""A new config, and a new ingress, under requests. The shared server keeps the config, so this sorts late."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait

from pydantic import BaseModel

from gramserve import Client
from tests.e2e.bodies import chat
from tests.e2e.server import deploy, suspended, wait_until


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


def test_a_request_inside_an_ingress_that_dies_gets_the_apis_error(server, client):
    wait_until(lambda: server.health() == 200, "the ingress is back")
    [ingress], [model] = server.replicas("ingress"), server.replicas("model:smol")
    with ThreadPoolExecutor() as threads, suspended([model]):
        lost = threads.submit(client.chat.completions.create, **chat(max_tokens=1))
        wait([lost], timeout=1)
        ingress.kill()
        error = lost.exception()
    assert (error.status_code, error.code) == (503, "replica_unavailable")
    assert "Retry-After" in error.response.headers
    assert client.chat.completions.create(**chat(max_tokens=1)).choices, "it waits for the restart"


def test_adding_an_adapter_restarts_nothing(server, handle, http, tmp_path):
    config, before = server.config, [server.replicas(name) for name in ("compilers", "model:eyes", "ingress")]
    adapters = config["applications"][0]["args"]["models"][2]["adapters"]
    adapters["added"] = adapters["tuned"]
    deploy(config, tmp_path)
    wait_until(lambda: http.get("/v1/models/added").is_success, "the adapter is listed")
    http.post("/v1/chat/completions", json=chat(model="added", max_tokens=1)).raise_for_status()
    assert [server.replicas(name) for name in ("compilers", "model:eyes", "ingress")] == before
