"""Routes requests with the same prefix to the replica whose prefix cache has it, unless that one is too busy.

By the same rule, a request with an adapter goes to a replica that has the adapter loaded.
"""

import hashlib
from typing import Any

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from replicas.request import GenerationRequest

_ADAPTERS = "adapters"
_PREFIX_TOKENS = 128
_MAX_EXTRA_LOAD = 4
"""How many more requests than the idlest replica the one with the warm cache may have."""


def affinity_key(request: GenerationRequest, constraint_key: str | None) -> str:
    """Hashes the first image, or the prompt's start, or the constraint if the prompt is cheap to prefill."""
    ids = request.prompt_ids
    shared = ids[:_PREFIX_TOKENS] if len(ids) > _PREFIX_TOKENS or not constraint_key else constraint_key
    key = _hashed(request.images[0].digest if request.images else shared)
    return f"{key}-{_hashed(request.adapter)}" if request.adapter else key


def routing_stats(adapter_ids: list[str]) -> dict[str, Any]:
    return {_ADAPTERS: list(map(_hashed, adapter_ids))}


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


class PrefixAffinityRouter(RequestRouter):
    """Reads the affinity key from the session id.

    Serve tries each returned list in turn, and takes its idlest.
    """

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        # Otherwise Serve asks full replicas for room again and again, with no pause.
        pending_request.routing_context.should_backoff = True

        if len(candidate_replicas) == 1:
            return [candidate_replicas]
        prefix, _, adapter = (pending_request.metadata.session_id or "").partition("-")
        holders = [
            each
            for each in candidate_replicas
            if adapter and adapter in each.routing_stats.get(_ADAPTERS, ())
        ]
        # An adapter that no replica holds is routed by its name, so that only one replica loads it.
        key = adapter if adapter and not holders else prefix

        # Rendezvous hashing: every ingress agrees, and a new replica takes only its share of the keys.
        def weight(replica: RunningReplica) -> str:
            return _hashed(f"{key}{replica.replica_id}")

        def load(replica: RunningReplica) -> int:
            return self.replica_queue_len_cache.get(replica.replica_id) or 0

        most = min(map(load, candidate_replicas)) + _MAX_EXTRA_LOAD
        warm = max(holders or candidate_replicas, key=weight)
        ranks = ([each for each in rank if load(each) <= most] for rank in ([warm], holders))
        return [*filter(None, ranks), candidate_replicas]
