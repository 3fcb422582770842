"""Middlewares that run before Serve's own code: in a proxy, or in a replica behind HAProxy."""

import logging
import re

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.ingress.error_response import error_response
from deployments.ingress.uploads import Uploads
from deployments.serve_compat.haproxy import keep_backend_port_private
from grammar_cache.request_errors import GramserveError, ingress_lost

logger = logging.getLogger("ray.serve")

_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_OUR_PATHS = re.compile(r"/v1/|/(de)?tokenize$")
_MAX_UPLOADS = 2048
_JSON = b"content-type", b"application/json"


def middlewares() -> list[Middleware]:
    """Serve calls this before it opens the port, as cluster.yaml and the command tell it to."""
    keep_backend_port_private()
    return [Middleware(_PlainHeaders), Middleware(_WholeBodies), Middleware(_LostIngress)]


class _PlainHeaders:
    """Sanitises headers: Serve fails on some that are not UTF-8, and copies the request id to replies and
    logs.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(name, value.decode(errors="replace").encode()) for name, value in scope["headers"]]
        # Serve makes up an id where there is none. Of two, it would echo the first and log the last.
        ids = [each for each in headers if each[0] == b"x-request-id" and _REQUEST_ID.fullmatch(each[1])]
        scope["headers"] = [each for each in headers if each[0] != b"x-request-id"] + ids[:1]
        await self._app(scope, receive, send)


class _WholeBodies:
    """Keeps a request out of Serve's queue and the ingress's slots until its whole body has arrived."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._uploads = Uploads(_MAX_UPLOADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Buffer only our own POSTs: the ingress reads no other body, and the proxy may serve other
        # applications.
        if scope.get("method") != "POST" or not _OUR_PATHS.search(scope["path"]):
            await self._app(scope, receive, send)
            return
        try:
            unread = [await self._uploads.read(receive)]
        except GramserveError as error:
            logger.info("Dropped an upload: %s", error.code)
            await error_response(error, scope)(scope, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        if unread[0]["type"] == "http.request":
            await self._app(scope, replay, send)


class _LostIngress:
    """Replaces the plain-text 500 that Serve's proxy sends when a replica dies with our JSON error."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            if message.get("status") == 500 and _JSON not in map(tuple, message["headers"]):
                is_replaced = True
                await error_response(ingress_lost(), scope)(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace if _OUR_PATHS.search(scope["path"]) else send)
