"""Only this package uses Ray's private, experimental or undocumented names. Its tests fail when one moves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._private import ray_constants, worker
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray._private.state import available_resources_per_node
from ray._private.utils import read_ray_address
from ray.serve import Deployment
from ray.serve._private.config import DeploymentConfig
from ray.serve.context import _get_global_client, _get_serve_request_context, _set_request_context
from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter
from ray.serve.schema import ServeInstanceDetails

from deployments.updates.surge import Footprint, Resources, reserved_by

SessionHashRouter = ConsistentHashRouter
"""Sends calls with the same `session_id` to the same replica."""

HEAD_NODE_RESOURCE = "node:__internal_head__"
RAYLET_VARIABLES = {
    # Slow compiles run at a lower priority than the model. Ray's default of 15 is too near the lowest, 19.
    "RAY_worker_niceness": "0",
    # Our actors have environments of their own, so workers that were started ahead would only idle.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
LOG_COLOUR_VARIABLE = "RAY_COLOR_PREFIX"
LOG_FOLDER_VARIABLE = "RAY_TMPDIR"
CONTROLLER_VARIABLES = {
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH": "deployments.serve_compat.haproxy.install",
    "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "1",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "deployments.ingress.proxy.middlewares",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
}
"""The same variables are in cluster.yaml, with the reason for each."""
REPLICA_VARIABLES = {
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
    # Our code never blocks an event loop, so Serve's extra loops would only add thread hops to each chunk.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}


def keep_ray_private() -> None:
    """A Ray that this process starts then binds only loopback, and sends no usage statistics."""
    os.environ |= {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    ray_constants.ENABLE_RAY_CLUSTER = False  # read when Ray was imported


def cluster_address(given: str | None = None) -> str | None:
    """Of the cluster that `ray.init(given)` would join. None if it would start one."""
    address = given or os.environ.get("RAY_ADDRESS") or read_ray_address()
    return None if address == "local" else address


def has_own_ray() -> bool:
    """Whether this process started the Ray that it has joined, which then ends with it."""
    return bool(worker._global_node and worker._global_node.is_head())


def is_serve_running() -> bool:
    return _get_global_client(raise_if_no_controller_running=False) is not None


def serve_details() -> ServeInstanceDetails | None:
    """None if Serve is not running."""
    found = _ask_controller("get_serve_instance_details")
    return ServeInstanceDetails.model_validate(found) if found else None


@contextmanager
def keeping_serve_up() -> Iterator[None]:
    """Serve's `run` command meets Ctrl-C, or any error, by deleting every application on the cluster."""
    shutdown, serve.shutdown = serve.shutdown, lambda: None
    try:
        yield
    finally:
        serve.shutdown = shutdown


def request_id() -> str:
    """Serve's id for this request, which is in its `X-Request-ID` header and on each of its log lines."""
    return _get_serve_request_context().request_id


def http_host() -> str | None:
    """What Serve's proxies listen on, which was settled when Serve started. None outside a cluster."""
    client = _get_global_client() if ray.is_initialized() else None
    return client.http_config.host if client else None


def has_http_route() -> bool:
    """Whether proxies send requests to this replica's deployment."""
    if _ask_controller("get_proxy_location") == "Disabled":
        return False
    own = serve.get_replica_context().replica_id.deployment_id
    info, _route = _ask_controller("list_deployments_internal")[own]
    return info.route_prefix is not None


def detached_context() -> Context:
    """A call made in it is logged under this request's id, but is not cancelled with the request."""
    context = Context()
    context.run(_set_request_context, request_id=request_id())
    return context


class _PinnedConfig(DeploymentConfig):
    def __setattr__(self, name: str, value: Any) -> None:
        if name != "version":
            super().__setattr__(name, value)


def pin_version(deployment: Deployment, version: str) -> Deployment:
    """Serve then keeps the deployment's replicas until `version` or their actor options change.

    It would write its own over it: a random one in `serve.run`, and for a yaml one hash of all the `args`.
    """
    settings: dict[str, Any] = {**dict(deployment._deployment_config), "version": version}
    deployment._deployment_config = _PinnedConfig(**settings)
    return deployment


def free_resources_by_node() -> list[Resources]:
    return list(available_resources_per_node().values())


def metrics_urls() -> dict[str, str]:
    """By node."""
    return {
        node["NodeID"][
            :12
        ]: f"http://{build_address(node['NodeManagerAddress'], node['MetricsExportPort'])}/metrics"
        for node in ray.nodes()
        if node["Alive"]
    }


def token_headers() -> dict[str, str]:
    """For Ray's own ports."""
    return get_auth_headers_if_auth_enabled({})


def running_replicas() -> dict[tuple[str, str], int]:
    """By application and deployment. Unlike `serve.status`, it answers while a new config is built."""
    found = _ask_controller("_all_running_replicas")
    return {(key.app_name, key.name): len(replicas) for key, replicas in found.items()}


def running_footprints() -> dict[str, Footprint]:
    """By deployment alone, since a builder is not told its application's name."""
    replicas = running_replicas()
    return {
        key.name: Footprint(
            info.version,
            reserved_by(info.replica_config.ray_actor_options, info.replica_config.placement_group_bundles),
            replicas.get((key.app_name, key.name), 0),
        )
        for key, (info, _route) in _ask_controller("list_deployments_internal").items()
    }


def _ask_controller(method: str) -> Any:
    client = _get_global_client(raise_if_no_controller_running=False)
    return ray.get(getattr(client._controller, method).remote()) if client else {}
