"""Every name of Ray's that is private, experimental or undocumented. Its test fails when Ray moves one."""

from contextvars import Context
from typing import Any

import ray
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica
from ray.serve.context import _get_global_client, _get_serve_request_context, _set_request_context
from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter

SessionHashRouter = ConsistentHashRouter
"""Sends calls with the same `session_id` to the same replica."""

HEAD_NODE_RESOURCE = "node:__internal_head__"
WORKER_NICENESS_VARIABLE = "RAY_worker_niceness"
PROXY_MIDDLEWARES_VARIABLE = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
REPLICA_VARIABLES = {
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
    # Our code never blocks an event loop, so Serve's extra loops would only add thread hops to each chunk.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}


def request_id() -> str:
    """Serve's id for this request, which is in its `X-Request-ID` header and on each of its log lines."""
    return _get_serve_request_context().request_id


def http_host() -> str | None:
    """What Serve's proxies listen on, which was settled when Serve started. None outside a cluster."""
    client = _get_global_client() if ray.is_initialized() else None
    return client.http_config.host if client else None


def detached_context() -> Context:
    """A call made in it is logged under this request's id, but is not cancelled with the request."""
    context = Context()
    context.run(_set_request_context, request_id=request_id())
    return context


def bind_replica_port_to_node_address() -> None:
    """Call it in a deployment's constructor, after which Serve opens the port.

    Serve binds it to every interface, even in a cluster that is on loopback, and has no setting for that.
    The port takes pickled calls, and its callers only ever use the node's address.
    """
    address = build_address(ray.util.get_node_ip_address(), 0)

    def add_port(server: Any, _every_interface: str) -> Any:
        return add_port_to_grpc_server(server, address)

    replica.add_port_to_grpc_server = add_port  # type: ignore[attr-defined]
