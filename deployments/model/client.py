"""Calls a model's replicas from the ingress, and resumes a request on another replica if one is lost."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.config import RecoveryConfig
from deployments.model.router import affinity_key
from deployments.model.spec import ModelIdentity
from deployments.observability.metrics import Metrics
from deployments.retry import RetryPolicy
from deployments.serve_compat.transport import over_grpc
from grammar_cache.constraint import Keyed
from grammar_cache.errors import UnknownConstraintError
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
        self._replicas = over_grpc(replicas)
        self._identity = identity
        self._retries = RetryPolicy(replicas.deployment_name, recovery, partial(metrics.count, "resumes"))
        self._adapter: str | None = None

    def with_adapter(self, adapter_id: str) -> "ModelClient":
        adapted = copy(self)
        adapted._adapter = adapter_id
        return adapted

    async def generate(self, requests: list[GenerationRequest], constraint: Keyed | None) -> list[Event]:
        """Nothing is delivered before the end, so a retry starts over, with the same seed."""
        answers: list[list[Event]] = []
        async with aclosing(
            self._call("generate", lambda: None if answers else requests, constraint)
        ) as results:
            async for events in results:
                answers.append(events)
        return answers[0]

    async def stream(
        self, requests: list[GenerationRequest], constraint: Keyed | None
    ) -> AsyncGenerator[list[Event], None]:
        n = requests[0].n
        delivered = [Delivered() for _ in range(n * len(requests))]

        def the_rest() -> list[GenerationRequest] | None:
            if all(choice.is_finished for choice in delivered):
                return None
            return [
                replace(request, delivered=tuple(delivered[index * n : (index + 1) * n]))
                for index, request in enumerate(requests)
            ]

        async with aclosing(self._call("stream", the_rest, constraint)) as batches:
            async for events in batches:
                for event in events:
                    delivered[event.choice].add(event)
                yield events

    async def _call(
        self, method: str, unanswered: Callable[[], list[GenerationRequest] | None], constraint: Keyed | None
    ) -> AsyncGenerator[list[Event], None]:
        """Calls `Model.stream` or `Model.generate`, with the constraint's key alone unless that is unknown.

        Both are streaming calls, because only then does gRPC report the replica's load to the router at once.
        """
        sent = constraint and constraint.key_alone()

        def send() -> object:
            if not (requests := unanswered()):
                return None
            if self._adapter:
                requests = [replace(request, adapter=self._adapter) for request in requests]
            key = affinity_key(requests[0], sent and sent.key)
            handle = self._replicas.options(method_name=method, stream=True, session_id=key)
            return handle.remote(requests, sent, self._identity)

        while True:
            try:
                async with aclosing(self._retries.stream(send)) as batches:
                    async for events in batches:
                        yield events
                return
            except UnknownConstraintError:
                sent = constraint
