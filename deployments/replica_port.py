"""Keeps a replica's own gRPC port off networks that Ray was told to stay away from."""

from typing import Any

import ray
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica


def bind_replica_port_to_node_address() -> None:
    """Call it in a deployment's constructor, after which Serve opens the port.

    Serve binds it to every interface, even in a cluster that is on loopback, and has no setting for that.
    The port takes pickled calls, and its callers only ever use the node's address.
    """
    address = build_address(ray.util.get_node_ip_address(), 0)

    def add_port(server: Any, _every_interface: str) -> Any:
        return add_port_to_grpc_server(server, address)

    replica.add_port_to_grpc_server = add_port  # type: ignore[attr-defined]
