"""One model's engine as a Serve deployment."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.cluster.logs import quiet_callers_faults
from deployments.cluster.metrics import Metrics
from deployments.compilers.client import CompilersClient
from deployments.config import RecoveryConfig
from deployments.errors import GramserveError
from deployments.model.followers import Followers
from deployments.model.interleave import EventStream, interleave
from deployments.model.router import routing_stats
from deployments.model.settings import engine_settings
from deployments.model.spec import ModelIdentity, ModelSpec
from deployments.serve_compat import bind_replica_port_to_node_address
from grammar_cache.constraint import Constraint
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.pool.cache import SingleFlightCache
from grammar_cache.pool.children import start_fork_server
from grammar_cache.tokens.vocabulary import load_vocabulary
from replicas.dialect.families import CALL_MARKERS
from replicas.engine.async_engine import Engine
from replicas.engine.garbage import settle_collector
from replicas.events import Event
from replicas.model.device import describe_device
from replicas.request import GenerationRequest

# A chunk costs milliseconds of CPU on its way through Ray, and no reader needs more than twenty a second.
_CHUNK_INTERVAL_S = 0.05
# Sending takes the GIL from the engine, so many streams share a number of chunks, and each gets longer ones.
_CHUNKS_PER_SECOND = 160
_LONGEST_INTERVAL_S = 0.5


class Model:
    def __init__(self, spec: ModelSpec, compilers: DeploymentHandle[Any], recovery: RecoveryConfig) -> None:
        bind_replica_port_to_node_address()
        start_fork_server()
        quiet_callers_faults()
        config = spec.config
        self._identity = spec.identity
        self._compilers = CompilersClient(compilers, config.id, recovery)
        self._metrics = Metrics()
        self._streams = 0
        self._followers = Followers(spec) if config.tensor_parallel > 1 else None
        if ranks := self._followers.ranks if self._followers else None:
            ranks.meet()
        settings = engine_settings(spec)
        self._vocabulary = load_vocabulary(settings.model_id, CALL_MARKERS)
        self._constraints = SingleFlightCache[LoadedConstraint](
            config.constraint_cache_bytes, size_of=lambda loaded: loaded.size
        )
        self._engine = Engine(settings, self._vocabulary, ranks)
        self._device = describe_device(settings.gpu_share) + (f", in {ranks.count} ranks" if ranks else "")
        logging.getLogger("ray.serve").info("%s runs on %s.", config.id, self._device)
        settle_collector()

    async def stream(
        self, requests: list[GenerationRequest], constraint: Constraint | None, made_for: ModelIdentity
    ) -> EventStream:
        """Answers one request for each prompt. Choices are numbered through, prompt by prompt."""
        self._streams += 1
        try:
            async with aclosing(
                self._answer(requests, constraint, made_for, self._chunk_interval)
            ) as batches:
                async for events in batches:
                    yield events
        finally:
            self._streams -= 1

    async def generate(
        self, requests: list[GenerationRequest], constraint: Constraint | None, made_for: ModelIdentity
    ) -> list[Event]:
        """All that `stream` would yield, in one piece."""
        batches = self._answer(requests, constraint, made_for, rest_s=lambda: None)
        return [event async for events in batches for event in events]

    async def describe(self) -> dict[str, str]:
        return {"device": self._device, "weights": self._engine.weights}

    async def check_health(self) -> None:
        """Serve calls this every two seconds, which suits the metrics too."""
        self._metrics.report(self._engine.stats())
        self._metrics.report_cache(self._constraints)
        self._engine.check_health()
        if self._followers and (fault := await self._followers.fault()):
            self._engine.stop(fault)
            self._engine.check_health()

    async def record_routing_stats(self) -> dict[str, Any]:
        """Serve passes this on to the routers."""
        return routing_stats(self._engine.adapters.ids)

    def _chunk_interval(self) -> float:
        return min(max(self._streams / _CHUNKS_PER_SECOND, _CHUNK_INTERVAL_S), _LONGEST_INTERVAL_S)

    async def _answer(
        self,
        requests: list[GenerationRequest],
        constraint: Constraint | None,
        made_for: ModelIdentity,
        rest_s: Callable[[], float | None],
    ) -> EventStream:
        if made_for != self._identity:  # the ingress and the replicas do not change at the same moment
            raise GramserveError(503, "The model is being replaced. Try again.", "model_changed")
        arrived: float | None = time.monotonic()
        loaded = await self._load(constraint) if constraint else None
        streams = [self._engine.generate(request, loaded, rest_s) for request in requests]
        async with aclosing(interleave(streams, requests[0].n, _CHUNK_INTERVAL_S)) as batches:
            async for events in batches:
                if arrived:
                    self._metrics.observe("time_to_first_token_seconds", time.monotonic() - arrived)
                    arrived = None
                yield events

    async def _load(self, constraint: Constraint) -> LoadedConstraint:
        async def fetch() -> LoadedConstraint:
            compiled = await self._compilers.compile(constraint)
            return await asyncio.to_thread(LoadedConstraint.unpack, compiled, self._vocabulary)

        return await self._constraints.get(self._compilers.key(constraint), fetch)

    def __del__(self) -> None:
        if hasattr(self, "_engine"):  # Serve calls this after a failed start too
            self._engine.close()
        if followers := getattr(self, "_followers", None):
            followers.close()
