"""How the ingress calls a model's replicas, and resumes a request on another when it loses one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from deployments.cluster.metrics import Metrics
from deployments.cluster.retry import RetryPolicy
from deployments.config import RecoveryConfig
from deployments.model.router import affinity_key
from deployments.model.spec import ModelIdentity
from grammar_cache.constraint import Constraint
from replicas.events import Event
from replicas.request import Delivered, GenerationRequest


class ModelClient:
    def __init__(
        self,
        replicas: DeploymentHandle[Any],
        identity: ModelIdentity,
        recovery: RecoveryConfig,
        metrics: Metrics,
    ) -> None:
        self._replicas = replicas
        self._identity = identity
        self._retries = RetryPolicy(replicas.deployment_name, recovery, partial(metrics.count, "resumes"))
        self._adapter: str | None = None

    def with_adapter(self, adapter_id: str) -> "ModelClient":
        adapted = copy(self)
        adapted._adapter = adapter_id
        return adapted

    async def generate(self, requests: list[GenerationRequest], constraint: Constraint | None) -> list[Event]:
        """Nothing is delivered before the end, so a new replica starts over, with the same seed."""
        return cast(
            list[Event], await self._retries.call(partial(self._send, "generate", requests, constraint))
        )

    async def stream(
        self, requests: list[GenerationRequest], constraint: Constraint | None
    ) -> AsyncGenerator[list[Event], None]:
        n = requests[0].n
        delivered = [Delivered() for _ in range(n * len(requests))]

        def send_the_rest() -> object:
            if all(choice.is_finished for choice in delivered):
                return None
            resumed = [
                replace(request, delivered=tuple(delivered[index * n : (index + 1) * n]))
                for index, request in enumerate(requests)
            ]
            return self._send("stream", resumed, constraint)

        async with aclosing(self._retries.stream(send_the_rest)) as batches:
            async for events in batches:
                for event in events:
                    delivered[event.choice].add(event)
                yield events

    def _send(self, method: str, requests: list[GenerationRequest], constraint: Constraint | None) -> object:
        if self._adapter:
            requests = [replace(request, adapter=self._adapter) for request in requests]
        key = affinity_key(requests[0], constraint)
        handle = self._replicas.options(method_name=method, stream=method == "stream", session_id=key)
        return handle.remote(requests, constraint, self._identity)
