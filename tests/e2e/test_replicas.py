import openai
import pytest
from ray import serve

from tests.e2e.bodies import chat, endless
from tests.e2e.server import wait_until

ONE_SLOT = "model:org--one-slot"


def replica_states():
    return serve.status().applications["gramserve"].deployments[ONE_SLOT].replica_states


def test_one_replica_becomes_two_and_goes_back(handle):
    assert replica_states() == {"RUNNING": 1}
    load = [handle.chat.remote(endless()) for _ in range(12)]
    wait_until(lambda: replica_states() == {"RUNNING": 2}, "a second replica runs")
    for response in load:
        response.cancel()
    wait_until(lambda: replica_states() == {"RUNNING": 1}, "the second replica has gone")


def test_a_dead_replica_fails_its_stream_and_health_until_it_is_replaced(server, client):
    body = endless()
    stream = client.chat.completions.create(
        extra_body={"min_tokens": body.pop("min_tokens")}, stream=True, **body
    )
    next(stream)
    [replica] = server.replicas(ONE_SLOT)
    replica.kill()

    with pytest.raises(openai.APIError) as caught:
        list(stream)
    assert caught.value.code == "replica_unavailable"
    wait_until(lambda: server.health() == 503, "the server admits the loss")
    wait_until(lambda: server.health() == 200, "the replica is replaced")
    assert client.chat.completions.create(**chat(model="org/one-slot", max_tokens=1)).choices
