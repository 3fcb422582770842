"""A head node and a worker node for each model replica, with the application deployed on them."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import joblib
import psutil
import ray
import yaml
from ray import serve
from ray.cluster_utils import Cluster
from ray.serve.schema import DeploymentStatusOverview

from deployments.app import build
from deployments.config import AppConfig

MODEL = "soak"
_SHIPPED_CONFIG = Path(__file__).parents[2] / "cluster.yaml"
_STORE_BYTES = 100 * 2**20


class SoakCluster:
    def __init__(self, nodes: Cluster, url: str, model: dict[str, Any], args: dict[str, Any]) -> None:
        self.url = url
        self.model = model
        self._nodes = nodes
        self._args = args

    def deploy(self, *models: dict[str, Any], **args: Any) -> None:
        """Each of `models` holds overrides of the model entry that the cluster began with."""
        entries = [{"name": MODEL, **self.model, **changes} for changes in models]
        serve.run(build(AppConfig(models=entries, **self._args | args)), name="gramserve")

    def processes(self, deployment: str = "") -> list[psutil.Process]:
        return _titled(f"ServeReplica:gramserve:{deployment}")

    def engines(self) -> list[psutil.Process]:
        return [each for replica in self.processes("model") for each in _titled(".engine.process", replica)]

    def workers(self) -> list[psutil.Process]:
        """The guide workers, which are forks of a model replica's fork server."""
        servers = [each for replica in self.processes("model") for each in replica.children()]
        return [worker for server in servers for worker in _titled(".fork_server", server)]

    def proxies(self) -> list[psutil.Process]:
        return [*_titled("ray::ProxyActor"), *_titled("bin/haproxy")]

    def replace_a_worker_node(self) -> None:
        """Kills the oldest worker node without warning, like a lost spot machine, and adds a new one."""
        self._nodes.remove_node(next(iter(self._nodes.worker_nodes)), allow_graceful=False)
        _add_worker(self._nodes, self.model["num_cpus"])

    def deployments(self) -> dict[str, DeploymentStatusOverview]:
        return serve.status().applications["gramserve"].deployments

    def is_whole(self) -> bool:
        deployments = self.deployments().values()
        return all(
            each.status == "HEALTHY" and set(each.replica_states) == {"RUNNING"} for each in deployments
        )


@contextmanager
def soak_cluster(model: dict[str, Any], replicas: int, **args: Any) -> Iterator[SoakCluster]:
    """The worker nodes share out this machine's cores, and each replica asks for a whole node's."""
    model = {"num_cpus": max(1, joblib.cpu_count() // replicas), **model}
    head = {"num_cpus": 0, "object_store_memory": _STORE_BYTES, "include_dashboard": False}
    as_the_command_sets_it = {"_system_config": {"worker_niceness": 0}}
    nodes = Cluster(initialize_head=True, head_node_args=head | as_the_command_sets_it)
    try:
        for _ in range(replicas):
            _add_worker(nodes, model["num_cpus"])
        with ray.init(address=nodes.address, log_to_driver=False):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            serve.start(
                proxy_location="HeadOnly",
                http_options={"host": "127.0.0.1", "port": port},
                controller_options=yaml.safe_load(_SHIPPED_CONFIG.read_bytes())["controller_options"],
            )
            try:
                cluster = SoakCluster(nodes, f"http://127.0.0.1:{port}", model, args)
                cluster.deploy({"autoscaling_config": {"min_replicas": replicas, "max_replicas": replicas}})
                yield cluster
            finally:
                serve.shutdown()
    finally:
        nodes.shutdown()


def _titled(title: str, ancestor: psutil.Process | None = None) -> list[psutil.Process]:
    """The descendants of `ancestor`, or of this process, whose command line or Ray title has `title`."""
    found = []
    for child in (ancestor or psutil.Process()).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if title in " ".join(child.cmdline()):
                found.append(child)
    return found


def _add_worker(nodes: Cluster, cpus: int) -> None:
    nodes.add_node(num_cpus=cpus, object_store_memory=_STORE_BYTES)
