"""One model's engine as a Serve deployment."""

import logging
import time
from contextlib import aclosing
from functools import partial
from typing import Any

import ray
from ray.serve.handle import DeploymentHandle

from deployments.compilers.client import CompilersClient
from deployments.config import RecoveryConfig
from deployments.model.followers import Followers
from deployments.model.interleave import EventStream, interleave
from deployments.model.router import routing_stats
from deployments.model.settings import engine_settings
from deployments.model.spec import ModelIdentity, ModelSpec
from deployments.observability.logs import silence_client_errors
from deployments.observability.metrics import Metrics
from deployments.serve_compat.transport import set_up_grpc
from grammar_cache.compiled import CompiledConstraint
from grammar_cache.constraint import Keyed
from grammar_cache.request_errors import GramserveError
from grammar_cache.single_flight import SingleFlightCache
from replicas.engine.garbage import tune_garbage_collector
from replicas.request import GenerationRequest
from replicas.supervisor.engine import Engine

_CHUNK_INTERVAL_S = 0.05
"""The minimum time between two chunks of a request with several prompts."""


class Model:
    # Serve awaits a constructor that is a coroutine.
    async def __init__(  # type: ignore[misc]
        self, spec: ModelSpec, compilers: DeploymentHandle[Any], recovery: RecoveryConfig
    ) -> None:
        set_up_grpc()
        silence_client_errors()
        config, ranks = spec.config, spec.config.tensor_parallel
        self._identity = spec.identity
        self._compilers = CompilersClient(compilers, spec.source, recovery)
        self._metrics = Metrics()
        self._constraints = SingleFlightCache[CompiledConstraint](
            config.constraint_cache_bytes, size_of=lambda compiled: compiled.size
        )
        self._followers = Followers(spec)
        host = ray.util.get_node_ip_address()
        self._engine = await Engine.start(engine_settings(spec), host, ranks, self._followers.start)
        self._device = self._engine.device + (f", in {ranks} ranks" if ranks > 1 else "")
        logging.getLogger("ray.serve").info("%s runs on %s.", spec.source, self._device)
        tune_garbage_collector()

    async def stream(
        self, requests: list[GenerationRequest], constraint: Keyed | None, made_for: ModelIdentity
    ) -> EventStream:
        """Answers one request for each prompt. Choices are numbered consecutively across the prompts."""
        async with aclosing(self._answer(requests, constraint, made_for, is_streamed=True)) as batches:
            async for events in batches:
                yield events

    async def generate(
        self, requests: list[GenerationRequest], constraint: Keyed | None, made_for: ModelIdentity
    ) -> EventStream:
        """Yields all that `stream` would, in one piece."""
        batches = self._answer(requests, constraint, made_for, is_streamed=False)
        yield [event async for events in batches for event in events]

    async def describe(self) -> dict[str, str]:
        return {"device": self._device, "weights": self._engine.weights}

    async def check_health(self) -> None:
        """Also reports the metrics, since Serve calls this every two seconds."""
        self._metrics.report(self._engine.stats())
        self._metrics.report_cache(self._constraints)
        self._engine.check_health()
        if fault := await self._followers.fault():
            self._engine.stop(fault)
            self._engine.check_health()

    async def record_routing_stats(self) -> dict[str, Any]:
        """Serve passes this on to the routers."""
        return routing_stats(self._engine.status.adapters)

    async def _answer(
        self,
        requests: list[GenerationRequest],
        constraint: Keyed | None,
        made_for: ModelIdentity,
        is_streamed: bool,
    ) -> EventStream:
        # An update does not replace the ingress and the replicas at the same moment.
        if made_for != self._identity:
            raise GramserveError(503, "The model is being replaced. Try again.", "model_changed")
        arrived: float | None = time.monotonic()
        compiled = await self._compiled(constraint) if constraint else None
        streams = [self._engine.generate(request, compiled, is_streamed) for request in requests]
        merged = interleave(streams, requests[0].n, _CHUNK_INTERVAL_S) if streams[1:] else streams[0]
        async with aclosing(merged) as batches:
            async for events in batches:
                if arrived:
                    self._metrics.observe("time_to_first_token_seconds", time.monotonic() - arrived)
                    arrived = None
                yield events

    async def _compiled(self, constraint: Keyed) -> CompiledConstraint:
        return await self._constraints.get(constraint.key, partial(self._compilers.compile, constraint))

    async def __del__(self) -> None:
        """Serve awaits this on the replica's event loop, and after a failed start too."""
        if hasattr(self, "_engine"):
            self._engine.close()
        if hasattr(self, "_followers"):
            self._followers.close()
