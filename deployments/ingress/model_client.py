"""How the ingress calls a model's replicas, and moves a request when it loses one."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.config import RecoveryConfig
from deployments.ingress.planning import Plan
from deployments.metrics import Metrics
from deployments.patience import LOSSES, SETBACKS, Patience
from deployments.warm_router import warmth_key
from replicas.delivered import Delivered
from replicas.events import Event


class ModelClient:
    def __init__(self, replicas: DeploymentHandle[Any], recovery: RecoveryConfig, metrics: Metrics) -> None:
        self._replicas = replicas
        self._recovery = recovery
        self._metrics = metrics

    async def generate(self, plan: Plan) -> list[Event]:
        """Nothing is delivered before the end, so a new replica starts over, with the same seed."""
        patience, method = self._patience(), self._method("generate", plan)
        while True:
            response: Any = method.remote(plan.requests, plan.constraint)
            try:
                events: list[Event] = await patience.result(response)
            except SETBACKS as setback:
                await self._recover(patience, setback)
            else:
                return events
            finally:
                response.cancel()

    async def stream(self, plan: Plan) -> AsyncGenerator[list[Event], None]:
        patience, method, n = self._patience(), self._method("stream", plan), plan.requests[0].n
        delivered = [Delivered() for _ in range(n * len(plan.requests))]
        while not all(choice.is_finished for choice in delivered):
            requests = [
                replace(request, delivered=tuple(delivered[index * n : (index + 1) * n]))
                for index, request in enumerate(plan.requests)
            ]
            response: Any = method.remote(requests, plan.constraint)
            try:
                events = await patience.result(anext(response))
                while events is not None:
                    for event in events:
                        delivered[event.choice].add(event)
                    yield events
                    events = await anext(response, None)
            except SETBACKS as setback:
                await self._recover(patience, setback)
            finally:
                response.cancel()  # Leaving a handle's stream does not stop the replica.

    def _method(self, name: str, plan: Plan) -> DeploymentHandle[Any]:
        key = warmth_key(plan.requests[0].prompt_ids, plan.constraint)
        return self._replicas.options(method_name=name, stream=name == "stream", session_id=key)

    def _patience(self) -> Patience:
        return Patience(self._replicas.deployment_name, self._recovery.max_resumes, self._recovery.wait_s)

    async def _recover(self, patience: Patience, setback: Exception) -> None:
        await patience.recover(setback)
        if isinstance(setback, LOSSES):
            self._metrics.count("resumes")
