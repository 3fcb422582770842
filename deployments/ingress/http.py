"""The HTTP routes. They check access, read the body, and leave the rest to the ingress's methods."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from deployments.errors import GramserveError
from deployments.ingress.access import OriginMiddleware, api_key, check_key, require_key, warn_if_unguarded
from deployments.ingress.deployment import Ingress
from deployments.ingress.error_response import error_response
from deployments.ingress.sse import EventStreamResponse
from deployments.ingress.uploads import Uploads
from deployments.serve_compat import http_host
from deployments.wire.body import Json, check_size, parse_json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.decisions import DecisionRequest
from deployments.wire.responses import ResponseRequest

_SCHEMA_REF = "#/components/schemas/{model}"
# Half of the ingress's slots. Uploads get this far unfinished only from a proxy without our middlewares.
_MOST_UPLOADS = 512


class HttpIngress(Ingress):
    def __init__(self, *arguments: Any, needs_key: bool = False) -> None:
        if needs_key:
            require_key()
        super().__init__(*arguments)

    def __serve_build_asgi_app__(self) -> FastAPI:
        """Serve calls this in each replica, after the constructor."""
        warn_if_unguarded(http_host())
        return _create_app(self, api_key(), lambda: self._allowed_origins)


def _create_app(ingress: Ingress, key: bytes, allowed_origins: Callable[[], Collection[str]]) -> FastAPI:
    async def authorise(request: Request) -> None:
        check_key(request.headers, key)

    app = FastAPI(title="gramserve", docs_url=None, redoc_url=None)
    app.add_middleware(OriginMiddleware, allowed_origins, has_key=bool(key))
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(authorise)] if key else [])
    read_json = partial(_read_json, Uploads(_MOST_UPLOADS))

    @v1.post("/chat/completions", openapi_extra=_takes(ChatRequest))
    async def chat(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.chat, ingress.chat_stream)

    @v1.post("/completions", openapi_extra=_takes(CompletionRequest))
    async def complete(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.complete, ingress.complete_stream)

    @v1.post("/responses", openapi_extra=_takes(ResponseRequest))
    async def respond(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.respond, ingress.respond_stream)

    @v1.post("/decisions", openapi_extra=_takes(DecisionRequest))
    async def decide(request: Request) -> Response:
        return JSONResponse(await ingress.decide(await read_json(request)))

    @v1.post("/constraints/check", openapi_extra=_takes(CheckRequest))
    async def check(request: Request) -> Response:
        return JSONResponse(await ingress.check(await read_json(request)))

    @v1.get("/models")
    async def models() -> Response:
        return JSONResponse(await ingress.models())

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse(await ingress.health())

    @app.exception_handler(GramserveError)
    async def refuse(_: Request, error: GramserveError) -> Response:
        return error_response(error)

    @app.exception_handler(HTTPException)
    async def refuse_route(_: Request, error: HTTPException) -> Response:
        body = GramserveError(error.status_code, error.detail, "unknown_route").body
        return JSONResponse(body, error.status_code, error.headers)

    app.include_router(v1)
    _describe_bodies(app, ChatRequest, CompletionRequest, ResponseRequest, DecisionRequest, CheckRequest)
    return app


async def _read_json(uploads: Uploads, request: Request) -> Any:
    message = await uploads.read(request.receive)
    if message["type"] == "http.disconnect":
        raise GramserveError(499, "The request was cancelled.", "cancelled")
    check_size(len(message["body"]))
    return parse_json(message["body"])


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
