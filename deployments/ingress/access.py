"""HTTP access control: requires the API key or, if there is none, refuses other sites' web pages."""

import hmac
import os
from collections.abc import Callable, Collection, Mapping

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.ingress.error_response import error_response
from deployments.origins import is_allowed, is_loopback, is_same_origin
from grammar_cache.request_errors import GramserveError

KEY_VARIABLE = "GRAMSERVE_API_KEY"
_CONSENT = (
    "To serve with no key, set `allow_no_key: true` in `args`, or give `gramserve serve` --allow-no-key."
)


def api_key(environment: Mapping[str, str] = os.environ) -> bytes:
    """The key, or b"" if there is none.

    It is stripped, since a key read from a file often ends in a newline.
    """
    return os.fsencode(environment.get(KEY_VARIABLE, "").strip())


def why_not_to_serve(
    host: str | None, allow_no_key: bool, needs_key: bool = False, environment: Mapping[str, str] = os.environ
) -> str | None:
    """None if HTTP may be served. `host` is what Serve's proxies listen on, or None if there are none."""
    if api_key(environment):
        return None
    if needs_key:
        return (
            f"{KEY_VARIABLE} was set where the application was built, but not on this node, whose ingress "
            "would be open to all. Set it on every node before `ray start`."
        )
    if allow_no_key:
        return None
    if host is not None and not is_loopback(host):
        return (
            f"The server would listen on {host!r} with no API key, so anyone who can reach it could use it. "
            f"Set {KEY_VARIABLE} (on a cluster, on every node before `ray start`), or start Serve with "
            f"`http_options.host` or --host at 127.0.0.1. {_CONSENT}"
        )
    if KEY_VARIABLE in environment:
        return f"{KEY_VARIABLE} is empty, so no key would be needed. Give it a value, or unset it. {_CONSENT}"
    return None


def check_key(headers: Headers, key: bytes) -> None:
    # Starlette reads a header's bytes as Latin-1.
    scheme, _, token = headers.get("Authorization", "").encode("latin-1").partition(b" ")
    offered = (token if scheme.lower() == b"bearer" else b"", headers.get("X-API-Key", "").encode("latin-1"))
    if not any(hmac.compare_digest(each.strip(), key) for each in offered):
        raise GramserveError(401, "Send the API key as `Authorization: Bearer <key>`.", "invalid_api_key")


class OriginMiddleware(CORSMiddleware):
    """Refuses foreign origins.

    CORS alone only hides the reply: a plain POST needs no preflight, and would run.
    """

    def __init__(self, app: ASGIApp, listed: Callable[[], Collection[str]], has_key: bool) -> None:
        super().__init__(
            app,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After", "X-Request-ID", "X-Should-Retry"],
        )
        self._listed = listed
        self._has_key = has_key

    def is_allowed_origin(self, origin: str) -> bool:
        return is_allowed(origin, self._listed())

    def _origins_are_allowed(self, headers: Headers) -> bool:
        host = headers.get("Host", "")
        return all(
            self.is_allowed_origin(each) or is_same_origin(each, host) for each in headers.getlist("Origin")
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_judged = scope["type"] == "http" and (scope["method"] == "OPTIONS" or not self._has_key)
        if is_judged and not self._origins_are_allowed(Headers(scope=scope)):
            message = "This `Origin` may not call the server. Add it to `allowed_origins` in the config."
            await error_response(GramserveError(403, message, "origin_not_allowed"), scope)(
                scope, receive, send
            )
        else:
            await super().__call__(scope, receive, send)
