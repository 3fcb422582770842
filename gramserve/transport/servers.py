"""The two ways to reach a server: its URL, or its handle in a Ray cluster."""

import asyncio
import json
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import aiohttp
import tenacity

from grammar_cache.request_errors import RETRY_STATUSES, GramserveError, ingress_lost

Json = dict[str, Any]

ROUTES = {
    "chat": "/v1/chat/completions",
    "complete": "/v1/completions",
    "respond": "/v1/responses",
    "message": "/v1/messages",
    "extract": "/v1/extract",
    "decide": "/v1/decisions",
    "check": "/v1/constraints/check",
    "models": "/v1/models",
}
PATIENCE_S = 600

# From 0.5 s up to 16 s, of which half is random.
_BACKOFF = tenacity.wait_exponential(0.25, max=8) + tenacity.wait_random_exponential(0.25, max=8)
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_LONGEST_EVENT_BYTES = 2**24
_PROBE_INTERVAL_S = 30
_WEIGHTS = ("revision", "quantization", "dtype")


class Server(ABC):
    """A connection to a gramserve application. Every failure is raised as `GramserveError`."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s

    def attempts(self) -> tenacity.AsyncRetrying:
        """The retry policy: back off and retry while the server is overloaded or has lost its ingress."""
        retry = tenacity.retry_if_exception(is_retryable)
        stop = tenacity.stop_after_delay(self._patience_s)
        return tenacity.AsyncRetrying(retry=retry, stop=stop, wait=_BACKOFF, reraise=True)

    async def call(self, method: str, *body: Json) -> Json:
        return await self.attempts()(self._call_once, method, *body)

    async def model_identity(self, name: str | None) -> Json:
        """The model's identity, as a journal or a calibration stores it.

        With no `name`, the first model's.
        """
        cards = (await self.call("models"))["data"]
        if (card := next((each for each in cards if name in (None, each["id"])), None)) is None:
            served = ", ".join(each["id"] for each in cards)
            message = f"The server has no model {name!r}. Its models are: {served}."
            raise GramserveError(404, message, "model_not_found", "model")
        return {"model": card["id"]} | {f"model {key}": card.get(key) for key in _WEIGHTS}

    @abstractmethod
    def chat_stream(self, body: Json) -> AsyncGenerator[Json, None]:
        """Streams a chat's chunks, with no retry."""

    @abstractmethod
    async def _call_once(self, method: str, *body: Json) -> Json: ...


def is_retryable(error: BaseException) -> bool:
    # Do not retry a request that has lost several replicas: it may be what crashes them.
    if not isinstance(error, GramserveError) or error.code in ("too_many_resumes", "unreachable"):
        return False
    return error.status in RETRY_STATUSES


class HttpServer(Server):
    def __init__(self, url: str, api_key: str | None = None, patience_s: float = PATIENCE_S) -> None:
        super().__init__(patience_s)
        self._url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        key = (api_key or os.environ.get("GRAMSERVE_API_KEY", "")).strip()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._has_answered = False

    async def chat_stream(self, body: Json) -> AsyncGenerator[Json, None]:
        async with self._response("chat", body | {"stream": True}) as response:
            async for line in response.content:
                if (data := line.removeprefix(b"data:").strip()) == b"[DONE]":
                    return
                if line.startswith(b"data:"):
                    if "error" in (chunk := json.loads(data)):
                        raise _error_in_stream(chunk["error"])
                    yield chunk
        raise ingress_lost()

    async def _call_once(self, method: str, *body: Json) -> Json:
        async with self._response(method, *body) as response:
            reply: Json = await response.json()
            return reply

    @asynccontextmanager
    async def _response(self, method: str, body: Json | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        url, verb = self._url + ROUTES[method], "GET" if body is None else "POST"
        try:
            async with self._watched_session() as session, session.request(verb, url, json=body) as response:
                self._has_answered = True
                if not response.ok:
                    raise await self._refusal(response)
                yield response
        except aiohttp.ContentTypeError:
            raise GramserveError(404, f"{url} does not answer with JSON.", "unknown_route") from None
        except aiohttp.ClientError as error:
            # A server that has never answered is likelier to be at another address than to be restarting.
            if self._has_answered:
                raise ingress_lost() from None
            raise GramserveError(503, f"No server answers at {self._url}: {error}", "unreachable") from None

    @asynccontextmanager
    async def _watched_session(self) -> AsyncIterator[aiohttp.ClientSession]:
        """A session with no read timeout, since an answer may take any time.

        It is closed only if /health does not respond either.
        """

        async with aiohttp.ClientSession(
            headers=self._headers, timeout=_TIMEOUT, read_bufsize=_LONGEST_EVENT_BYTES
        ) as session:
            watch = asyncio.create_task(self._close_when_unresponsive(session))
            try:
                yield session
            finally:
                watch.cancel()

    async def _close_when_unresponsive(self, session: aiohttp.ClientSession) -> None:
        while not session.closed:
            await asyncio.sleep(_PROBE_INTERVAL_S)
            try:
                probe = await session.get(
                    f"{self._url}/health", timeout=aiohttp.ClientTimeout(_PROBE_INTERVAL_S)
                )
                probe.close()
            except TimeoutError:
                await session.close()
            except aiohttp.ClientError:  # a server that is stopping may still finish our request
                pass

    async def _refusal(self, response: aiohttp.ClientResponse) -> GramserveError:
        match await response.json() if response.content_type == "application/json" else None:
            case {"error": {"message": str(message), "code": str(code), "param": param}}:
                return GramserveError(response.status, message, code, param)
        # This error is not in our format, so it comes from Serve's proxy or a load balancer.
        if response.status >= 500:
            return ingress_lost()
        code = {413: "body_too_large", 429: "overloaded"}.get(response.status, "unknown_route")
        return GramserveError(response.status, f"{response.url} answers {response.status}.", code)


class RayServer(Server):
    """Calls the ingress's handle. Ray is imported lazily, since that takes seconds."""

    def __init__(self, app_name: str, patience_s: float = PATIENCE_S) -> None:
        from ray import serve

        super().__init__(patience_s)
        self._handle = serve.get_app_handle(app_name)

    async def chat_stream(self, body: Json) -> AsyncGenerator[Json, None]:
        with self._response("chat_stream", body) as response:
            async for chunk in response:
                yield chunk

    async def _call_once(self, method: str, *body: Json) -> Json:
        with self._response(method, *body) as response:
            reply: Json = await response
            return reply

    @contextmanager
    def _response(self, method: str, *body: Json) -> Iterator[Any]:
        from ray.exceptions import ObjectLostError, RayActorError
        from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError

        response: Any = self._handle.options(method_name=method, stream=method == "chat_stream").remote(*body)
        try:
            yield response
        except GramserveError as error:  # Ray's wrapper around it would print as a traceback
            raise GramserveError(error.status, error.message, error.code, error.param) from None
        except BackPressureError:
            raise GramserveError(429, "The ingress is overloaded.", "overloaded") from None
        except (RayActorError, ObjectLostError, DeploymentUnavailableError):
            raise ingress_lost() from None
        except BaseException:
            response.cancel()  # abandoning a response does not stop its generation
            raise


def _error_in_stream(error: Json) -> GramserveError:
    """An error in a stream has no HTTP status, so infer one from its type and code."""
    is_bug = error["code"] in ("invalid_answer", "internal_error")
    status = 400 if error["type"] == "invalid_request_error" else 500 if is_bug else 503
    return GramserveError(status, error["message"], error["code"], error["param"])
