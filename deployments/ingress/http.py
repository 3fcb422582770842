"""The HTTP routes. They check access, read the body, and leave the rest to the ingress's methods."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from ray.serve.handle import DeploymentHandle
from starlette.exceptions import HTTPException

from deployments.config import AppConfig
from deployments.ingress.access import OriginMiddleware, api_key, check_key, why_not_to_serve
from deployments.ingress.deployment import Ingress
from deployments.ingress.error_response import error_response
from deployments.ingress.playground_routes import add_page
from deployments.ingress.request_log import refusal_logged
from deployments.ingress.sse import EventStreamResponse
from deployments.ingress.uploads import Uploads
from deployments.model.spec import ModelSpec
from deployments.observability.metrics import Metrics
from deployments.observability.scrape import CONTENT_TYPE, scrape
from deployments.serve_compat import has_http_route, http_host
from deployments.wire.body import Json, check_size, parse_json
from deployments.wire.chat import ChatRequest
from deployments.wire.check import CheckRequest
from deployments.wire.completions import CompletionRequest
from deployments.wire.decisions import DecisionRequest
from deployments.wire.extraction import ExtractionRequest, PageRequest
from deployments.wire.messages import MessagesRequest
from deployments.wire.responses import ResponseRequest
from deployments.wire.tokens import DetokenizeRequest, TokenizeChat, TokenizeText
from grammar_cache.request_errors import GramserveError

_SCHEMA_REF = "#/components/schemas/{model}"
_BODIES = (
    ChatRequest,
    CompletionRequest,
    ResponseRequest,
    MessagesRequest,
    ExtractionRequest,
    PageRequest,
    DecisionRequest,
    CheckRequest,
    TokenizeText,
    TokenizeChat,
    DetokenizeRequest,
)
# Half of the ingress's slots. Unfinished uploads get this far only from a proxy without our middlewares.
_MAX_UPLOADS = 512


class HttpIngress(Ingress):
    def __init__(
        self,
        specs: list[ModelSpec],
        replicas: list[DeploymentHandle[Any]],
        compilers: DeploymentHandle[Any],
        config: AppConfig,
        batch_sizes: list[int],
        needs_key: bool = False,
    ) -> None:
        self._refusal = why_not_to_serve(http_host(), config.allow_no_key, needs_key)
        # An ingress with no route may start, for handle calls. If Serve gives it one later, HTTP gets a 401.
        if self._refusal and has_http_route():
            raise RuntimeError(self._refusal)
        super().__init__(specs, replicas, compilers, config, batch_sizes)

    def __serve_build_asgi_app__(self) -> FastAPI:
        """Serve calls this in each replica, after the constructor."""
        return _create_app(self, api_key(), self._refusal, lambda: self._allowed_origins, self._metrics)


def _create_app(
    ingress: Ingress,
    key: bytes,
    refusal: str | None,
    allowed_origins: Callable[[], Collection[str]],
    counts: Metrics,
) -> FastAPI:
    async def authorise(request: Request) -> None:
        with refusal_logged(request.scope["route"].name, counts):
            if refusal:
                raise GramserveError(401, refusal, "invalid_api_key")
            check_key(request.headers, key)

    async def read_json(request: Request) -> Any:
        with refusal_logged(request.scope["route"].name, counts):
            return await _read_json(uploads, request)

    app = FastAPI(title="gramserve", docs_url=None, redoc_url=None)
    app.add_middleware(OriginMiddleware, allowed_origins, has_key=bool(key))
    api = APIRouter(dependencies=[Depends(authorise)] if key or refusal else [])
    uploads = Uploads(_MAX_UPLOADS)

    @api.post("/v1/chat/completions", openapi_extra=_takes(ChatRequest))
    async def chat(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.chat, ingress.chat_stream)

    @api.post("/v1/completions", openapi_extra=_takes(CompletionRequest))
    async def complete(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.complete, ingress.complete_stream)

    @api.post("/v1/responses", openapi_extra=_takes(ResponseRequest))
    async def respond(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.respond, ingress.respond_stream)

    @api.post("/v1/messages", openapi_extra=_takes(MessagesRequest))
    async def message(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.message, ingress.message_stream)

    @api.post("/v1/messages/count_tokens", openapi_extra=_takes(MessagesRequest))
    async def count_tokens(request: Request) -> Response:
        return JSONResponse(await ingress.count_tokens(await read_json(request)))

    @api.post("/tokenize", openapi_extra=_takes(TokenizeText, TokenizeChat))
    async def tokenize(request: Request) -> Response:
        return JSONResponse(await ingress.tokenize(await read_json(request)))

    @api.post("/detokenize", openapi_extra=_takes(DetokenizeRequest))
    async def detokenize(request: Request) -> Response:
        return JSONResponse(await ingress.detokenize(await read_json(request)))

    @api.post("/v1/extract", openapi_extra=_takes(ExtractionRequest))
    async def extract(request: Request) -> Response:
        return await _generate(await read_json(request), ingress.extract, ingress.extract_stream)

    @api.post("/v1/extract/page", openapi_extra=_takes(PageRequest))
    async def draw_page(request: Request) -> Response:
        return JSONResponse(await ingress.draw_page(await read_json(request)))

    @api.post("/v1/decisions", openapi_extra=_takes(DecisionRequest))
    async def decide(request: Request) -> Response:
        return JSONResponse(await ingress.decide(await read_json(request)))

    @api.post("/v1/constraints/check", openapi_extra=_takes(CheckRequest))
    async def check(request: Request) -> Response:
        return JSONResponse(await ingress.check(await read_json(request)))

    @api.get("/v1/models")
    async def models() -> Response:
        return JSONResponse(await ingress.models())

    @api.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return JSONResponse(await ingress.model(name))

    @api.get("/metrics")
    async def metrics() -> Response:
        return Response(await scrape(), media_type=CONTENT_TYPE)

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse(await ingress.health())

    @app.exception_handler(GramserveError)
    async def refuse(request: Request, error: GramserveError) -> Response:
        return error_response(error, request.scope)

    @app.exception_handler(HTTPException)
    async def refuse_route(request: Request, error: HTTPException) -> Response:
        response = error_response(
            GramserveError(error.status_code, error.detail, "unknown_route"), request.scope
        )
        response.headers.update(error.headers or {})
        return response

    app.include_router(api)
    add_page(app)
    _describe_bodies(app)
    return app


async def _read_json(uploads: Uploads, request: Request) -> Any:
    message = await uploads.read(request.receive)
    if message["type"] == "http.disconnect":
        raise GramserveError(499, "The request was cancelled.", "cancelled")
    check_size(message["body"])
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


def _takes(*bodies: type[BaseModel]) -> Json:
    """Describes a body for OpenAPI.

    The ingress validates it, not FastAPI, so handle calls get the same checks.
    """
    refs = [{"$ref": _SCHEMA_REF.format(model=body.__name__)} for body in bodies]
    schema = {"anyOf": refs} if refs[1:] else refs[0]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _describe_bodies(app: FastAPI) -> None:
    _, schemas = models_json_schema([(body, "validation") for body in _BODIES], ref_template=_SCHEMA_REF)
    # FastAPI caches this dict, so the change lasts.
    app.openapi()["components"] = {"schemas": schemas["$defs"]}
