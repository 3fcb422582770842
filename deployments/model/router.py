"""Sends requests with the same prefix to the replica whose prefix cache has it, unless that is busier."""

import hashlib

from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from grammar_cache.constraint import Constraint

_PREFIX_TOKENS = 128
_MOST_EXTRA_LOAD = 4
"""How many more requests than the idlest replica the warm one may have."""


def affinity_key(prompt_ids: list[int], constraint: Constraint | None) -> str:
    """The start of the prompt or, if that is short and so cheap to compute again, the constraint."""
    shared = prompt_ids[:_PREFIX_TOKENS] if len(prompt_ids) > _PREFIX_TOKENS or not constraint else constraint
    return hashlib.sha256(ascii(shared).encode()).hexdigest()


class PrefixAffinityRouter(RequestRouter):
    """The key is the request's session id. Serve tries the ranks in turn, and takes a rank's idlest."""

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        # Otherwise Serve asks full replicas for room again and again, with no pause.
        pending_request.routing_context.should_backoff = True

        # Rendezvous hashing: every ingress agrees, and a new replica takes only its share of the keys.
        def weight(replica: RunningReplica) -> bytes:
            return hashlib.sha256(
                f"{pending_request.metadata.session_id}{replica.replica_id}".encode()
            ).digest()

        def load(replica: RunningReplica) -> int:
            return self.replica_queue_len_cache.get(replica.replica_id) or 0

        warm = max(candidate_replicas, key=weight)
        is_busier = load(warm) > min(map(load, candidate_replicas)) + _MOST_EXTRA_LOAD
        return [candidate_replicas] if is_busier else [[warm], candidate_replicas]
