"""Replicas are added and replaced under load, on the server of the end-to-end tests."""

import pytest
from ray import serve

from grammar_cache.request_errors import GramserveError
from replicas.request import GenerationRequest
from tests.e2e.bodies import ONE_SLOT, chat, endless, looking
from tests.e2e.server import deploy, wait_until


def replica_states():
    return serve.status().applications["gramserve"].deployments[ONE_SLOT].replica_states


def test_one_replica_becomes_two_and_goes_back(handle):
    wait_until(lambda: replica_states() == {"RUNNING": 1}, "the load of earlier tests is forgotten")
    load = [handle.chat.remote(endless()) for _ in range(12)]
    wait_until(lambda: replica_states() == {"RUNNING": 2}, "a second replica runs")
    for response in load:
        response.cancel()
    wait_until(lambda: replica_states() == {"RUNNING": 1}, "the second replica has gone")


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


def test_a_stream_outlives_a_rank_whose_whole_group_is_replaced(server, client):
    body = looking("tuned", max_tokens=700, extra_body={"regex": "[a-z]{600}"})
    group = [*server.replicas("model:eyes"), *server.titled("ray::Rank")]
    assert len(group) == 2
    stream = client.chat.completions.create(**body, stream=True, timeout=300)
    chunks = [next(stream) for _ in range(3)]
    group[1].kill()
    text = "".join(chunk.choices[0].delta.content for chunk in (*chunks, *stream))
    assert (
        len(text) == 600
        and text[:60] == client.chat.completions.create(**body).choices[0].message.content[:60]
    )
    assert "Lost a replica of model:eyes" in server.log
    wait_until(lambda: not any(each.is_running() for each in group), "no actor of the old group is left", 60)
    assert len([*server.replicas("model:eyes"), *server.titled("ray::Rank")]) == 2
