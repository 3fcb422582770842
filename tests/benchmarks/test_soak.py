"""Short soak runs on a head node and a worker node, with a tiny random model."""

import pytest

from benchmarks.soak import runs
from benchmarks.soak.__main__ import save_one_layer_of
from benchmarks.soak.cluster import soak_cluster
from tests.conftest import DEFAULT_MODEL


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    model = {
        "id": save_one_layer_of(DEFAULT_MODEL, str(tmp_path_factory.mktemp("tiny"))),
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
    for process in ("ingress", "compilers", "compiler child", "model"):
        assert rows[-1][process] - rows[1][process] < 24, process


async def test_ordinary_requests_are_served_beside_hostile_ones(cluster):
    _, beside, hostile = await runs.hostile(cluster, 24)
    assert beside["valid"] == 24
    assert hostile.keys() <= {"run", "requests", "p95 s", "refused", "valid", "told to retry"}


async def test_no_request_is_lost_with_a_replica_a_compiler_and_a_node(cluster):
    [row] = await runs.faults(cluster, 32)
    assert (row["valid"], row["nodes killed"]) == (32, 1)


async def test_no_request_is_lost_to_a_config_update_or_a_rest_at_zero(cluster):
    during, woken = await runs.changes(cluster, 2)
    assert during["valid"] == during["requests"] > 0
    assert (woken["valid"], woken["health at zero"]) == (2, 200)
