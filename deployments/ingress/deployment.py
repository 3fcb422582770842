"""The ingress deployment. Its public methods are the handle's, and the HTTP routes call the same ones."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.cluster.logs import quiet_callers_faults
from deployments.cluster.metrics import Metrics
from deployments.cluster.status import deployments_down, wait_to_take_over
from deployments.compilers.client import CompilersClient
from deployments.config import AppConfig
from deployments.errors import GramserveError, bad_request
from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.in_flight import InFlightRequests
from deployments.ingress.plan import Plan
from deployments.ingress.served_model import ServedModel
from deployments.model.client import ModelClient
from deployments.model.spec import ModelSpec
from deployments.serve_compat import bind_replica_port_to_node_address
from deployments.wire.body import Json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.decisions import DecisionRequest
from deployments.wire.responses import ResponseRequest
from grammar_cache.constraint import Constraint

_Generating = type[ChatRequest | CompletionRequest | ResponseRequest]


class Ingress:
    """Every method raises `GramserveError`, and nothing else."""

    def __init__(
        self,
        specs: list[ModelSpec],
        replicas: list[DeploymentHandle[Any]],
        compilers: DeploymentHandle[Any],
        config: AppConfig,
    ) -> None:
        bind_replica_port_to_node_address()
        quiet_callers_faults()
        metrics = Metrics()
        self._models = {
            spec.config.served_name: ServedModel(
                spec,
                ModelClient(handle, spec.identity, config.recovery, metrics),
                CompilersClient(compilers, spec.config.id, config.recovery),
            )
            for spec, handle in zip(specs, replicas, strict=True)
        }
        self._empty_schema = config.empty_schema
        self._allowed_origins = config.allowed_origins
        self._in_flight = InFlightRequests()
        self._started = int(time.time())
        self._deployments = [handle.deployment_name for handle in (compilers, *replicas)]
        # Serve stops the old ingress once this returns, and /health must not fall to 503 for a new model.
        wait_to_take_over(self._deployments)

    async def chat(self, body: object) -> Json:
        return await self._answer(ChatRequest, body)

    def chat_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(ChatRequest, body)

    async def complete(self, body: object) -> Json:
        return await self._answer(CompletionRequest, body)

    def complete_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(CompletionRequest, body)

    async def respond(self, body: object) -> Json:
        return await self._answer(ResponseRequest, body)

    def respond_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(ResponseRequest, body)

    async def decide(self, body: object) -> Json:
        with as_gramserve_errors(), self._in_flight.counted():
            request = await asyncio.to_thread(DecisionRequest.parse, body)
            model = self._model(request.model)
            return await model.decide(request, await asyncio.to_thread(model.planner.decision, request))

    async def check(self, body: object) -> Json:
        with as_gramserve_errors(), self._in_flight.counted():
            model, constraint, samples = await asyncio.to_thread(self._prepare_check, body)
            return await model.check(constraint, samples)

    async def models(self) -> Json:
        common = {"object": "model", "created": self._started, "owned_by": "gramserve"}
        cards = [
            {"id": name, **common, "max_model_len": model.spec.context, "dialect": model.dialect}
            for name, model in self._models.items()
        ]
        return {"object": "list", "data": cards}

    async def health(self) -> Json:
        with as_gramserve_errors(), self._in_flight.counted():
            if down := await deployments_down(self._deployments):
                raise GramserveError(503, f"No replica is running for: {', '.join(down)}.", "not_ready")
        return {"status": "ok"}

    async def drain(self) -> None:
        """Turns new requests away for good, and returns when this replica has answered the others."""
        await self._in_flight.drain()

    async def _answer(self, kind: _Generating, body: object) -> Json:
        with as_gramserve_errors(), self._in_flight.counted():
            model, plan = await asyncio.to_thread(self._plan, kind, body)
            return await model.answer(plan)

    async def _stream(self, kind: _Generating, body: object) -> AsyncGenerator[Json, None]:
        with as_gramserve_errors(), self._in_flight.counted():
            model, plan = await asyncio.to_thread(self._plan, kind, body)
            async with aclosing(model.stream(plan)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _plan(self, kind: _Generating, body: object) -> tuple[ServedModel, Plan]:
        request = kind.parse(body)
        model = self._model(request.model)
        constraint = request.constraint(self._empty_schema, model.spec.config.key_order)
        if isinstance(request, CompletionRequest):
            return model, model.planner.completion(request, constraint)
        return model, model.planner.chat(request, constraint)

    def _prepare_check(self, body: object) -> tuple[ServedModel, Constraint, list[str]]:
        request = CheckRequest.parse(body)
        model = self._model(request.model)
        key_order = model.spec.config.key_order
        answer = request.constraint(self._empty_schema, key_order)
        constraint = request.with_calls(answer, model.planner.call_format, key_order)
        if constraint is None:
            raise bad_request("The request has no constraint to check.")
        return model, constraint, request.samples

    def _model(self, name: str) -> ServedModel:
        if name not in self._models:
            message = f"There is no model {name!r:.200}. The models are: {', '.join(self._models)}."
            raise GramserveError(404, message, "model_not_found", "model")
        return self._models[name]
