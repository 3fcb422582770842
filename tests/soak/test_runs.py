"""Short soak runs on a head node and a worker node, with a tiny random model. `make soak` runs them."""

import pytest

from benchmarks.soak import runs
from benchmarks.soak.__main__ import save_one_layer_of
from benchmarks.soak.cluster import soak_cluster
from tests.conftest import TEST_MODEL


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    model = {
        "id": save_one_layer_of(TEST_MODEL, str(tmp_path_factory.mktemp("tiny"))),
        "constraint_cache_bytes": "1MiB",
        "max_batch_size": 4,
        "max_queued_requests": 16,
    }
    with soak_cluster(model, replicas=1, compilers={"cache_bytes": "1MiB", "timeout_s": 5}) as cluster:
        yield cluster


async def test_overload_is_served_or_told_to_retry(cluster):
    before, flood, after = await runs.overload(cluster, 160)
    assert (before["valid"], after["valid"]) == (16, 16)
    assert flood["valid"] + flood["told to retry"] == 160


async def test_memory_levels_off_under_distinct_schemas(cluster):
    rows = await runs.memory(cluster, 200)
    assert [row["valid"] for row in rows] == [40] * 5
    for process in ("ingress", "compilers", "compiler child", "model", "engine", "worker"):
        assert rows[-1][process] - rows[1][process] < 24, process


async def test_ordinary_requests_are_served_beside_hostile_ones(cluster):
    _, beside, hostile = await runs.hostile(cluster, 24)
    assert beside["valid"] == 24
    assert hostile.keys() <= {"run", "requests", "p95 s", "refused", "valid", "told to retry"}


def test_each_node_has_an_ingress(cluster):
    assert len({replica.parent() for replica in cluster.processes("ingress")}) == 2  # their raylets


async def test_all_are_answered_though_a_replica_a_compiler_an_ingress_and_a_node_die(cluster):
    [row] = await runs.faults(cluster, 32)
    assert (row["valid"], row["nodes killed"], row["ingresses killed"]) == (32, 1, 1)


async def test_a_change_restarts_only_what_it_touches_and_fails_no_request(cluster):
    rows = await runs.changes(cluster, 2, pause_s=1)
    assert all(row["valid"] == row["requests"] > 0 for row in rows)
    _, added, with_no_room, with_room, removed, from_zero = rows
    assert (added["restarted"], added["health"]) == ("ingress", "200")
    assert with_no_room["restarted"] == "model:soak"
    assert (with_room["restarted"], with_room["health"]) == ("model:soak", "200")
    assert (removed["restarted"], removed["health"]) == ("ingress", "200")
    assert from_zero["health"] == "200"
