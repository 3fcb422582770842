from collections import Counter
from types import SimpleNamespace

import pytest
from ray.serve._private.common import DeploymentHandleSource, DeploymentID, RequestMetadata
from ray.serve.request_router import PendingRequest, ReplicaID

from deployments.model.router import PrefixAffinityRouter, affinity_key
from grammar_cache.constraint import Schema

DEPLOYMENT = DeploymentID("model")
REPLICAS = [SimpleNamespace(replica_id=ReplicaID(name, DEPLOYMENT)) for name in "abcd"]


@pytest.fixture
def router():
    return PrefixAffinityRouter(DEPLOYMENT, DeploymentHandleSource.REPLICA, use_replica_queue_len_cache=True)


def request(key):
    return PendingRequest([], {}, RequestMetadata("id", "internal id", session_id=str(key)))


async def warm_one(router, replicas, key):
    [[replica], fallback] = await router.choose_replicas(replicas, request(key))
    assert fallback == replicas
    return replica.replica_id


def test_a_long_prompt_is_known_by_its_start_and_a_short_one_by_its_constraint():
    start, one, other = list(range(128)), Schema('{"const": 1}'), Schema('{"const": 2}')
    assert (
        affinity_key([*start, 1], one) == affinity_key([*start, 2], other) != affinity_key([0, *start], one)
    )
    assert affinity_key([1], one) == affinity_key([2], one) != affinity_key([1], other)
    assert affinity_key([1], None) != affinity_key([2], None)


async def test_a_new_replica_takes_only_its_share_of_the_keys(router):
    before = [await warm_one(router, REPLICAS[:3], key) for key in range(400)]
    after = [await warm_one(router, REPLICAS[::-1], key) for key in range(400)]
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {REPLICAS[3].replica_id}
    assert min(Counter(after).values()) > 70


async def test_a_busier_replica_is_not_preferred(router):
    warm = await warm_one(router, REPLICAS, "key")
    router.replica_queue_len_cache.update(warm, 4)
    assert await warm_one(router, REPLICAS, "key") == warm
    router.replica_queue_len_cache.update(warm, 5)
    assert await router.choose_replicas(REPLICAS, request("key")) == [REPLICAS]


@pytest.mark.parametrize("count", [1, 4])
async def test_serve_is_told_to_pause_when_all_are_full(router, count):
    pending = request("key")
    await router.choose_replicas(REPLICAS[:count], pending)
    assert pending.routing_context.should_backoff
