"""One model as the ingress sees it: its replicas, and the pool's verdicts on constraints for it."""

from collections.abc import AsyncGenerator
from typing import Any, cast

from ray.serve.handle import DeploymentHandle, DeploymentResponse, DeploymentResponseGenerator

from deployments.compilers_client import CompilersClient
from deployments.ingress.planning import Plan, Planner
from deployments.model_spec import ModelSpec
from deployments.wire.body import Json
from deployments.wire.check import check_reply
from grammar_cache.cache import SingleFlightCache
from grammar_cache.compiled import Verdict
from grammar_cache.constraint import Constraint
from replicas.events import Event

_VERDICT_CACHE_BYTES = 16 * 2**20
_BYTES_PER_ENTRY = 512


class ServedModel:
    def __init__(
        self, spec: ModelSpec, replicas: DeploymentHandle[Any], compilers: DeploymentHandle[Any]
    ) -> None:
        self.spec = spec
        self.planner = Planner(spec)
        self._generate = replicas.options(method_name="generate")
        self._stream = replicas.options(method_name="stream", stream=True)
        self._compilers = CompilersClient(compilers, spec.config.id)
        self._verdicts = SingleFlightCache[Verdict](
            _VERDICT_CACHE_BYTES, size_of=lambda verdict: _BYTES_PER_ENTRY + len(repr(verdict))
        )

    async def check(self, constraint: Constraint, samples: list[str]) -> Json:
        verdict = await self._vet(constraint)
        return check_reply(verdict, await self._compilers.judge(constraint, samples) if samples else [])

    async def answer(self, plan: Plan) -> Json:
        plan = await self._vetted(plan)
        response = cast(
            DeploymentResponse[list[Event]], self._generate.remote(plan.requests, plan.constraint)
        )
        try:
            return plan.reply().whole(await response)
        finally:
            response.cancel()

    async def stream(self, plan: Plan) -> AsyncGenerator[Json, None]:
        """Yields nothing until the model has begun, so that an early failure can set the HTTP status."""
        plan = await self._vetted(plan)
        reply = plan.reply()
        response = cast(
            DeploymentResponseGenerator[list[Event]], self._stream.remote(plan.requests, plan.constraint)
        )
        try:
            async for events in response:
                for chunk in reply.chunks(events):
                    yield chunk
        finally:
            response.cancel()  # Leaving a handle's stream does not stop the replica.

    async def _vetted(self, plan: Plan) -> Plan:
        """This comes first, so that a slow constraint never holds one of the model's slots."""
        min_budget = (await self._vet(plan.constraint)).min_budget if plan.constraint else 1
        return plan.fitted(min_budget, self.spec.context)

    async def _vet(self, constraint: Constraint) -> Verdict:
        return await self._verdicts.get(
            self._compilers.key(constraint), lambda: self._compilers.vet(constraint)
        )
