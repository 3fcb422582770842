"""The HTTP routes. They check the key, read the body, and leave the rest to the ingress's methods."""

import hmac
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from deployments.errors import RETRY_AFTER_S, RETRY_STATUSES, GramserveError
from deployments.ingress.deployment import Ingress
from deployments.ingress.sse import EventStreamResponse
from deployments.wire.body import Json, check_size, parse_json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.responses import ResponseRequest

_SCHEMA_REF = "#/components/schemas/{model}"


class HttpIngress(Ingress):
    def __serve_build_asgi_app__(self) -> FastAPI:
        """Serve calls this in each replica, after the constructor."""
        return _create_app(self, os.environ.get("GRAMSERVE_API_KEY"))


def _create_app(ingress: Ingress, api_key: str | None) -> FastAPI:
    app = FastAPI(title="gramserve", docs_url=None, redoc_url=None)
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(_key_check(api_key))] if api_key else [])

    @v1.post("/chat/completions", openapi_extra=_takes(ChatRequest))
    async def chat(request: Request) -> Response:
        return await _generate(await _read_json(request), ingress.chat, ingress.chat_stream)

    @v1.post("/completions", openapi_extra=_takes(CompletionRequest))
    async def complete(request: Request) -> Response:
        return await _generate(await _read_json(request), ingress.complete, ingress.complete_stream)

    @v1.post("/responses", openapi_extra=_takes(ResponseRequest))
    async def respond(request: Request) -> Response:
        return await _generate(await _read_json(request), ingress.respond, ingress.respond_stream)

    @v1.post("/constraints/check", openapi_extra=_takes(CheckRequest))
    async def check(request: Request) -> Response:
        return JSONResponse(await ingress.check(await _read_json(request)))

    @v1.get("/models")
    async def models() -> Response:
        return JSONResponse(await ingress.models())

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse(await ingress.health())

    @app.exception_handler(GramserveError)
    async def refuse(_: Request, error: GramserveError) -> Response:
        return JSONResponse(error.body, error.status, _headers(error))

    @app.exception_handler(HTTPException)
    async def refuse_route(_: Request, error: HTTPException) -> Response:
        body = GramserveError(error.status_code, error.detail, "unknown_route").body
        return JSONResponse(body, error.status_code, error.headers)

    app.include_router(v1)
    _describe_bodies(app, ChatRequest, CompletionRequest, ResponseRequest, CheckRequest)
    return app


def _headers(error: GramserveError) -> dict[str, str]:
    if error.code == "too_many_resumes":
        return {"X-Should-Retry": "false"}  # the OpenAI SDKs obey it
    if error.status in RETRY_STATUSES:
        return {"Retry-After": str(RETRY_AFTER_S)}
    return {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}


def _key_check(api_key: str) -> Callable[[Request], Awaitable[None]]:
    async def check(request: Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        # Starlette reads a header's bytes as Latin-1.
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode("latin-1"), api_key.encode()):
            raise GramserveError(401, "Send the API key as `Authorization: Bearer <key>`.", "invalid_api_key")

    return check


async def _read_json(request: Request) -> Any:
    body = bytearray()
    async for part in request.stream():
        body += part
        check_size(len(body))
    return parse_json(bytes(body))


async def _generate(
    body: object,
    whole: Callable[[object], Awaitable[Json]],
    stream: Callable[[object], AsyncGenerator[Json, None]],
) -> Response:
    if isinstance(body, dict) and body.get("stream") is True:
        chunks = stream(body)
        return EventStreamResponse(await anext(chunks), chunks)
    return JSONResponse(await whole(body))


def _takes(body: type[BaseModel]) -> Json:
    """Describes a body that FastAPI does not validate itself, because handle calls need the same checks."""
    schema = {"$ref": _SCHEMA_REF.format(model=body.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _describe_bodies(app: FastAPI, *bodies: type[BaseModel]) -> None:
    _, schemas = models_json_schema([(body, "validation") for body in bodies], ref_template=_SCHEMA_REF)
    app.openapi()["components"] = {"schemas": schemas["$defs"]}  # FastAPI keeps the document that it returns.
