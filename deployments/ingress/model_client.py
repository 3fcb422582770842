"""How the ingress calls a model's replicas, and moves a request when it loses one."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.config import RecoveryConfig
from deployments.ingress.planning import Plan
from deployments.metrics import Metrics
from deployments.patience import LOSSES, SETBACKS, Patience
from replicas.delivered import Delivered
from replicas.events import Event


class ModelClient:
    def __init__(self, replicas: DeploymentHandle[Any], recovery: RecoveryConfig, metrics: Metrics) -> None:
        self._generate = replicas.options(method_name="generate")
        self._stream = replicas.options(method_name="stream", stream=True)
        self._recovery = recovery
        self._metrics = metrics

    async def generate(self, plan: Plan) -> list[Event]:
        """Nothing is delivered before the end, so a new replica starts over, with the same seed."""
        patience = self._patience()
        while True:
            response: Any = self._generate.remote(plan.requests, plan.constraint)
            try:
                events: list[Event] = await patience.result(response)
            except SETBACKS as setback:
                await self._recover(patience, setback)
            else:
                return events
            finally:
                response.cancel()

    async def stream(self, plan: Plan) -> AsyncGenerator[list[Event], None]:
        patience, n = self._patience(), plan.requests[0].n
        delivered = [Delivered() for _ in range(n * len(plan.requests))]
        while not all(choice.is_finished for choice in delivered):
            requests = [
                replace(request, delivered=tuple(delivered[index * n : (index + 1) * n]))
                for index, request in enumerate(plan.requests)
            ]
            response: Any = self._stream.remote(requests, plan.constraint)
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

    def _patience(self) -> Patience:
        return Patience(self._stream.deployment_name, self._recovery.max_resumes, self._recovery.wait_s)

    async def _recover(self, patience: Patience, setback: Exception) -> None:
        await patience.recover(setback)
        if isinstance(setback, LOSSES):
            self._metrics.count("resumes")
