"""Replicas come and go under requests."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from deployments.observability.scrape import SERVE_METRICS
from tests.e2e.bodies import ONE_SLOT, chat
from tests.e2e.server import wait_until


def test_a_stream_outlives_its_replica_and_a_compiler(server, client):
    def request(**fields):
        body = chat("Count the ships.", model="org/one-slot", max_tokens=120, n=2, **fields)
        return client.chat.completions.create(**body, extra_body={"guided_regex": "[a-z ,]{300}"})

    whole, stream = request(), request(stream=True)
    chunks = [next(stream) for _ in range(5)]
    for replica in (*server.replicas(ONE_SLOT), *server.replicas("compilers")):
        replica.kill()
    wait_until(lambda: server.health() == 503, "the server admits the loss")
    chunks += stream

    for choice in whole.choices:
        deltas = [
            chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].index == choice.index
        ]
        assert "".join(deltas) == choice.message.content
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    wait_until(lambda: server.health() == 200, "the replicas are replaced")


def test_metrics_are_on_the_apis_port_under_its_key(server, http, handle):
    assert httpx.get(f"{server.url}/metrics").status_code == 401
    handle.chat.remote(chat(regex="(ab){6}c+", max_tokens=8, logit_bias={"83": 100})).result()
    missing = {
        "time_to_first_token_seconds_count",
        "compile_seconds_count",
        "kv_cache_use",
        "generated_tokens_total",
        "constraint_cache_misses_total",
        "waiting_sequences",
        "drafted_tokens_total",
        "early_closes_total",
        "requests_total",
        "request_seconds_bucket",
        "node_up",
        *SERVE_METRICS,
    }

    def all_were_seen():
        families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
        names = {sample.name for family in families for sample in family.samples}
        missing.difference_update(name.removeprefix("ray_gramserve_") for name in names)
        return not missing

    wait_until(all_were_seen, missing, timeout_s=60)
