"""An application with no HTTP route, which lasts as long as one batch job."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray import serve

from deployments.app import build, model_options
from deployments.config import AppConfig
from deployments.serve_compat import CONTROLLER_VARIABLES, cluster_address, is_serve_running
from gramserve.command.launch.own_ray import own_ray
from gramserve.command.shadowing import make_paths_absolute, outside_shadowing_folder


@contextmanager
def job_application(name: str, model: dict[str, Any]) -> Iterator[int]:
    """Deploys on a running cluster, or else starts Ray.

    Yields the concurrency that keeps all replicas busy.
    """
    make_paths_absolute(model)  # a cluster's workers may have begun in another folder
    with outside_shadowing_folder(), ExitStack() as stack:
        if address := cluster_address():
            stack.enter_context(ray.init(address=address))
            stack.enter_context(_deleting_at_exit(name))
        else:
            stack.enter_context(own_ray(with_dashboard=False))
        if not is_serve_running():
            options = {"runtime_env": {"env_vars": CONTROLLER_VARIABLES}}
            serve.start(proxy_location="Disabled", controller_options=options)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        config = AppConfig.model_validate(
            {"models": [scaling_for(nodes, model.get("tensor_parallel", 1)) | model]}
        )
        serve.run(build(config), name=name, route_prefix=None)
        deployed = model_options(config.models[0], int(ray.cluster_resources().get("GPU", 0)))
        yield deployed["max_ongoing_requests"] * deployed["autoscaling_config"]["max_replicas"]
        if not address:  # or Serve would reuse this controller's handle in the next job's Ray
            serve.shutdown()


def scaling_for(nodes: list[dict[str, float]], ranks: int = 1) -> dict[str, Any]:
    """Autoscaling up to a replica for each GPU, or else each node.

    It starts at one: the cluster may be busy.
    """
    replicas, settings = int(sum(node.get("GPU", 0) for node in nodes)), {}
    if not replicas:
        cpus = [node["CPU"] for node in nodes if node.get("CPU", 0) >= 1] or [0]
        replicas = int(sum(each // min(cpus) for each in cpus)) if cpus[1:] else 1
        settings = {"num_cpus": min(cpus)} if cpus[1:] else {}
    scaling = {
        "max_replicas": max(replicas // ranks, 1),
        "upscale_delay_s": 0,
        "look_back_period_s": 4,
        "metrics_interval_s": 1,
    }
    return {**settings, "max_queued_requests": 1024, "autoscaling_config": scaling}


@contextmanager
def _deleting_at_exit(name: str) -> Iterator[None]:
    """Deletes the job's application at exit.

    A Serve that the job started is shut down too: it has no proxies, so later applications would have no
    HTTP.
    """
    try:
        yield
    finally:
        if is_serve_running():
            serve.delete(name)
            status = serve.status()
            if not status.applications and not status.proxies:
                serve.shutdown()
