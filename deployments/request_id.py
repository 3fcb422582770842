"""The id that Serve gives a request: its `X-Request-ID` header, and the one on each of its log lines."""

from contextvars import Context

from ray.serve.context import _get_serve_request_context, _set_request_context


def request_id() -> str:
    return _get_serve_request_context().request_id


def detached_context() -> Context:
    """A call made in it is logged under this request's id, but is not cancelled with the request."""
    context = Context()
    context.run(_set_request_context, request_id=request_id())
    return context
