from collections import Counter
from types import SimpleNamespace

import pytest
from ray.serve._private.common import DeploymentHandleSource, DeploymentID, RequestMetadata
from ray.serve.request_router import PendingRequest, ReplicaID

from deployments.model.router import PrefixAffinityRouter, affinity_key, routing_stats
from replicas.request import GenerationRequest, ImageFile

DEPLOYMENT = DeploymentID("model")
REPLICAS = [SimpleNamespace(replica_id=ReplicaID(name, DEPLOYMENT), routing_stats={}) for name in "abcd"]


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
    def key(prompt, constraint=None, **fields):
        return affinity_key(GenerationRequest(prompt, 1, **fields), constraint)

    start, one, other = list(range(128)), "one key", "another"
    assert key([*start, 1], one) == key([*start, 2], other) != key([0, *start], one)
    assert key([1], one) == key([2], one) != key([1], other)
    assert key([1]) != key([2])
    assert len({key([1], images=(ImageFile(b"", (1, 1), digest),)) for digest in (b"a", b"b")}) == 2


async def test_requests_go_where_their_adapter_is_or_all_load_it_in_one_place(router):
    keys = [affinity_key(GenerationRequest([number], 1, adapter="x"), None) for number in range(40)]
    assert len({await warm_one(router, REPLICAS, key) for key in keys}) == 1
    holders = [
        SimpleNamespace(**vars(each) | {"routing_stats": routing_stats(["x"])}) for each in REPLICAS[2:]
    ]
    ranks = [await router.choose_replicas([*REPLICAS[:2], *holders], request(key)) for key in keys]
    assert {each[0][0].replica_id for each in ranks} == {holder.replica_id for holder in holders}
    assert all(each[1] == holders for each in ranks)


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
