"""The ingress deployment. Its public methods are the handle's, and the HTTP routes call the same ones."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from fastapi import FastAPI
from ray.serve.handle import DeploymentHandle

from deployments.cluster_status import deployments_down
from deployments.compilers_client import CompilersClient
from deployments.config import AppConfig
from deployments.errors import GramserveError, bad_request
from deployments.ingress.door import Door
from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.http import create_http_app
from deployments.ingress.model_client import ModelClient
from deployments.ingress.planning import Plan
from deployments.ingress.served_model import ServedModel
from deployments.metrics import Metrics
from deployments.model_spec import ModelSpec
from deployments.replica_port import bind_replica_port_to_node_address
from deployments.wire.body import Json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.conversation import ConversationFields
from deployments.wire.responses import ResponseRequest
from grammar_cache.constraint import Constraint

_Prepare = Callable[[object], tuple[ServedModel, Plan]]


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
        metrics = Metrics()
        self._models = {
            spec.config.served_name: ServedModel(
                spec,
                ModelClient(handle, config.recovery, metrics),
                CompilersClient(compilers, spec.config.id, config.recovery),
            )
            for spec, handle in zip(specs, replicas, strict=True)
        }
        self._empty_schema = config.empty_schema
        self._door = Door()
        self._started = int(time.time())

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_http_app(self, os.environ.get("GRAMSERVE_API_KEY"))

    async def chat(self, body: object) -> Json:
        return await self._answer(self._prepare_chat, body)

    def chat_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(self._prepare_chat, body)

    async def complete(self, body: object) -> Json:
        return await self._answer(self._prepare_completion, body)

    def complete_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(self._prepare_completion, body)

    async def respond(self, body: object) -> Json:
        return await self._answer(self._prepare_response, body)

    def respond_stream(self, body: object) -> AsyncGenerator[Json, None]:
        return self._stream(self._prepare_response, body)

    async def check(self, body: object) -> Json:
        with as_gramserve_errors(), self._door.entered():
            model, constraint, samples = await asyncio.to_thread(self._prepare_check, body)
            return await model.check(constraint, samples)

    async def models(self) -> Json:
        cards = [
            {
                "id": name,
                "object": "model",
                "created": self._started,
                "owned_by": "gramserve",
                "max_model_len": model.spec.context,
            }
            for name, model in self._models.items()
        ]
        return {"object": "list", "data": cards}

    async def health(self) -> Json:
        with as_gramserve_errors(), self._door.entered():
            if down := await deployments_down():
                raise GramserveError(503, f"No replica is running for: {', '.join(down)}.", "not_ready")
        return {"status": "ok"}

    async def drain(self) -> None:
        """Turns new requests away for good, and returns when this replica has answered the others."""
        await self._door.close()

    async def _answer(self, prepare: _Prepare, body: object) -> Json:
        with as_gramserve_errors(), self._door.entered():
            model, plan = await asyncio.to_thread(prepare, body)
            return await model.answer(plan)

    async def _stream(self, prepare: _Prepare, body: object) -> AsyncGenerator[Json, None]:
        with as_gramserve_errors(), self._door.entered():
            model, plan = await asyncio.to_thread(prepare, body)
            async with aclosing(model.stream(plan)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _prepare_chat(self, body: object) -> tuple[ServedModel, Plan]:
        return self._prepare_conversation(ChatRequest.parse(body))

    def _prepare_response(self, body: object) -> tuple[ServedModel, Plan]:
        return self._prepare_conversation(ResponseRequest.parse(body))

    def _prepare_conversation(self, request: ConversationFields) -> tuple[ServedModel, Plan]:
        model = self._model(request.model)
        return model, model.planner.chat(request, request.constraint(self._empty_schema))

    def _prepare_completion(self, body: object) -> tuple[ServedModel, Plan]:
        request = CompletionRequest.parse(body)
        model = self._model(request.model)
        return model, model.planner.completion(request, request.constraint(self._empty_schema))

    def _prepare_check(self, body: object) -> tuple[ServedModel, Constraint, list[str]]:
        request = CheckRequest.parse(body)
        model = self._model(request.model)
        constraint = request.with_calls(request.constraint(self._empty_schema), model.planner.call_format)
        if constraint is None:
            raise bad_request("The request has no constraint to check.")
        return model, constraint, request.samples

    def _model(self, name: str) -> ServedModel:
        if name not in self._models:
            message = f"There is no model {name!r:.200}. The models are: {', '.join(self._models)}."
            raise GramserveError(404, message, "model_not_found", "model")
        return self._models[name]
