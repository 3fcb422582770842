"""Calls between our deployments go over gRPC, which takes half the CPU time of Ray's actor calls."""

from typing import Any

import ray
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._common.tls_utils import add_port_to_grpc_server
from ray._private.grpc_utils import create_grpc_server_with_interceptors, init_grpc_channel
from ray.serve._private import replica
from ray.serve._private.request_router import replica_wrapper
from ray.serve.generated.serve_pb2_grpc import add_ASGIServiceServicer_to_server
from ray.serve.handle import DeploymentHandle

_OPTIONS = [
    # Serve's limit is 4 MiB, which a photo or a large grammar passes.
    ("grpc.max_receive_message_length", -1),
    # A lost node resets no connection, so only an unanswered ping ends the calls that wait for it.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    # gRPC would send calls within the cluster to `https_proxy`, and cancel a burst of over 1,000 in part.
    ("grpc.enable_http_proxy", 0),
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]


def over_grpc(handle: DeploymentHandle[Any]) -> DeploymentHandle[Any]:
    return handle.options(
        _by_reference=False, request_serialization="pickle", response_serialization="pickle"
    )


def set_up_grpc() -> None:
    """Call it in a deployment's constructor, after which Serve opens the replica's port.

    Serve would bind that port to every interface, even in a cluster that is on loopback. The port takes
    pickled calls, and its callers only ever use the node's address.
    """
    address = build_address(ray.util.get_node_ip_address(), 0)

    def add_servicer(servicer: Any, _serves_own_server: Any) -> None:
        servicer._server = create_grpc_server_with_interceptors(asynchronous=True, options=_OPTIONS)
        add_ASGIServiceServicer_to_server(servicer, servicer._server)

    def add_port(server: Any, _every_interface: str) -> Any:
        return add_port_to_grpc_server(server, address)

    def open_channel(target: str, **_: Any) -> Any:
        return init_grpc_channel(target, _OPTIONS, asynchronous=True)

    vars(replica).update(add_ASGIServiceServicer_to_server=add_servicer, add_port_to_grpc_server=add_port)
    vars(replica_wrapper).update(init_grpc_channel=open_channel)
