"""Makes Serve's HAProxy mode safe as a default.

In that mode HAProxy has the API's port, and passes each request straight to a port of an ingress replica.
As Serve ships it, the mode opens fixed ports on every interface, leaves its admin socket open to all users,
cuts requests off two minutes after any reload, outlives a Ray that is killed, and has no TLS.
"""

import asyncio
import json
import re
import resource
import shutil
import socket
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put
from ray.serve._private import constants, controller, haproxy, http_util, proxy, proxy_state, replica
from ray.serve._private.haproxy_templates import HAPROXY_CONFIG_TEMPLATE
from ray.serve.config import HTTPOptions

from deployments.origins import is_loopback
from grammar_cache.request_errors import RETRY_AFTER_S, ingress_lost

_MOST_CONNECTIONS = 32_768
_DESCRIPTORS_PER_CONNECTION = 3  # to the client, to the replica, and one to spare
_HEADERS_DEADLINE_S = 60
_MOST_HEADER_BYTES = 64 << 10
_FALLBACK_PORT_KEY = b"gramserve:fallback-port"


def install() -> None:
    """Serve's controller calls this as it starts, as cluster.yaml tells it to."""
    vars(controller).update(ProxyStateManager=_ProxyStateManager)
    vars(proxy_state).update(RAY_SERVE_FALLBACK_PROXY_HTTP_PORT=_fallback_port())


def keep_backend_port_private() -> None:
    """For a replica of any application, before it opens the port that HAProxy calls."""

    async def start_server(app: Any, options: HTTPOptions, **rest: Any) -> Any:
        host = _backend_host(options, ray.util.get_node_ip_address())
        return await http_util.start_asgi_http_server(app, options.model_copy(update={"host": host}), **rest)

    if f"{__name__}.{install.__name__}" == constants.RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH:
        vars(replica).update(start_asgi_http_server=start_server)


def _backend_host(public: HTTPOptions, node_address: str) -> str:
    """An API that is on loopback may have no key, so its replicas must not be reached from elsewhere."""
    return "127.0.0.1" if is_loopback(public.host or "") else node_address


def _fallback_port() -> int:
    """For Serve's own proxy, which holds requests while no ingress runs. It outlives a controller."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        _internal_kv_put(_FALLBACK_PORT_KEY, str(free.getsockname()[1]), overwrite=False)
    return int(_internal_kv_get(_FALLBACK_PORT_KEY))


class _ProxyStateManager(proxy_state.ProxyStateManager):
    def __init__(self, http_options: HTTPOptions, **rest: Any) -> None:
        uses_haproxy = rest["running_native_proxies"] and not http_options.ssl_certfile and _has_binary()
        actor = _MANAGER_ACTOR if uses_haproxy else proxy.ProxyActor
        rest.update(proxy_actor_class=actor, running_native_proxies=uses_haproxy)
        super().__init__(http_options, **rest)

    def _start_proxy(self, *arguments: Any, **options: Any) -> Any:
        if fallback := options.get("http_options"):  # the others take the API's
            fallback.host = _backend_host(fallback, options["node_ip_address"])
        return super()._start_proxy(*arguments, **options)

    def _get_target_nodes(self, proxy_nodes: Any) -> list[tuple[str, str, str]]:
        """On loopback, HAProxy reaches only its own node. The head's fallback proxy reaches the rest."""
        is_local = self._running_native_proxies and is_loopback(self._http_options.host or "")
        return super()._get_target_nodes({self._head_node_id} if is_local else proxy_nodes)


def _has_binary() -> bool:
    """Ray brings one only on Linux."""
    try:
        return bool(haproxy.get_haproxy_binary())
    except FileNotFoundError:
        return False


class HAProxyManager(haproxy.HAProxyManager.__ray_actor_class__):  # type: ignore[misc, name-defined]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        vars(haproxy).update(
            HAProxyApi=_HAProxyApi,
            HAPROXY_CONFIG_TEMPLATE=_config_template(),
            # These two keep HAProxy's own metrics on a Unix socket.
            haproxy_metrics_auth_required=lambda: True,
            start_metrics_wsgi_server=lambda *_, **__: None,
        )
        super().__init__(*arguments, **options)

    def _create_backend_config(self, target_group: Any, fallback_target: Any) -> Any:
        if is_loopback(self._http_options.host):
            local = [each for each in target_group.targets if each.ip == self._node_ip_address]
            target_group = target_group.model_copy(update={"targets": local})
        return super()._create_backend_config(target_group, fallback_target)

    def _target_to_server(self, target: Any) -> Any:
        return replace(super()._target_to_server(target), host=_backend_host(self._http_options, target.ip))


_MANAGER_ACTOR = ray.remote(num_cpus=0)(HAProxyManager)


def _config_template() -> str:
    # Once it has spliced a body, HAProxy 2.8 spins when the client leaves, and tells no replica.
    template = re.sub(r"option splice-\w+", "", HAPROXY_CONFIG_TEMPLATE)
    # If a replica dies on a connection that was reused, HAProxy drops the client with no reply.
    return template.replace("http-reuse always", "option http-server-close", 1)


class _HAProxyConfig(haproxy.HAProxyConfig):
    @property
    def frontend_host(self) -> str:
        """Serve would take "::" for IPv4 alone."""
        return self.http_options.host or "*"


class _HAProxyApi(haproxy.HAProxyApi):
    def __init__(self, cfg: haproxy.HAProxyConfig, config_file_path: str) -> None:
        self._folder = folder = Path(tempfile.mkdtemp(prefix="haproxy-"))  # which only this user may enter
        self._lifelines: dict[asyncio.subprocess.Process, asyncio.Task[None]] = {}
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        changes: dict[str, Any] = {
            "socket_path": str(folder / "admin"),
            "exporter_socket_path": str(folder / "metrics"),
            "server_state_base": str(folder),
            "server_state_file": str(folder / "state"),
            # Serve would send its access log to the syslog port. The ingress keeps its own log.
            "log_target": "ring@buf0",
            "hard_stop_after_s": None,
            "bufsize": _MOST_HEADER_BYTES,
            # Stalled clients must not use up the connections.
            "maxconn": min(_MOST_CONNECTIONS, descriptors // _DESCRIPTORS_PER_CONNECTION),
            "timeout_http_request_s": _HEADERS_DEADLINE_S,
            # A dead replica is given up after three refused connections, and a request must outlast those.
            "retries": 8,
            "nbthread": 1,
        }
        super().__init__(_HAProxyConfig(**vars(cfg) | changes), config_file_path=str(folder / "haproxy.cfg"))
        Path(str(self.cfg.error_file_path)).write_bytes(_ingress_lost_response())

    async def _wait_for_hap_availability(self, proc: asyncio.subprocess.Process, **limit: Any) -> None:  # type: ignore[override]
        if proc not in self._lifelines:
            self._lifelines[proc] = asyncio.create_task(_end_with_this_process(proc))
            self._lifelines[proc].add_done_callback(lambda _: self._lifelines.pop(proc))
        await super()._wait_for_hap_availability(proc, **limit)

    async def stop(self) -> None:
        await super().stop()
        shutil.rmtree(self._folder, ignore_errors=True)


async def _end_with_this_process(child: asyncio.subprocess.Process) -> None:
    """Ray kills its actors outright, and an HAProxy that lived on would keep the API's port."""
    watcher = await asyncio.create_subprocess_shell(
        f"read _; kill -9 {child.pid}", stdin=asyncio.subprocess.PIPE
    )
    await child.wait()
    watcher.kill()
    await watcher.wait()


def _ingress_lost_response() -> bytes:
    """One body serves every route: with its `type`, Anthropic's clients read it too."""
    body = json.dumps({"type": "error", **ingress_lost().body})
    head = (
        "HTTP/1.1 503 Service Unavailable",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        f"Retry-After: {RETRY_AFTER_S}",
    )
    return "\r\n".join((*head, "", body)).encode()
