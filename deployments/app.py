"""Builds the Serve application: one ingress, one compiler pool, and a deployment for each model."""

import math
from typing import Any

import ray
from ray import serve

from deployments.compilers.deployment import Compilers
from deployments.config import DRAIN_S, AppConfig, ModelConfig
from deployments.errors import RETRY_AFTER_S
from deployments.ingress.http import HttpIngress
from deployments.model.deployment import Model
from deployments.model.router import PrefixAffinityRouter
from deployments.model.spec import read_model_spec
from deployments.serve_compat import HEAD_NODE_RESOURCE, REPLICA_VARIABLES, SessionHashRouter

# Requests in the ingress and the pool mostly wait, and one that waits must not hold up a quick one.
_MAX_WAITING_REQUESTS = 1024
_CPUS_FOR_EACH_COMPILER_REPLICA = 16


def build(config: AppConfig) -> serve.Application:
    cluster_gpus = int(ray.cluster_resources().get("GPU", 0))
    specs = [read_model_spec(model) for model in config.models]

    compiler_replicas = max(1, int(ray.cluster_resources().get("CPU", 0)) // _CPUS_FOR_EACH_COMPILER_REPLICA)
    compilers = serve.deployment(
        Compilers,
        name="compilers",
        request_router_config={"request_router_class": SessionHashRouter},
        **_options(
            _MAX_WAITING_REQUESTS,
            # Compiling is bursty, and a replica takes many seconds to start: it takes a lasting queue.
            {"target_ongoing_requests": 4 * config.compilers.workers, "max_replicas": compiler_replicas},
            config.compilers.autoscaling_config,
        ),
    ).bind({model.id for model in config.models}, config.compilers)

    models = []
    for spec in specs:
        deployment = serve.deployment(Model, **model_options(spec.config, cluster_gpus, len(specs)))
        models.append(deployment.bind(spec, compilers, config.recovery))

    options = _options(
        _MAX_WAITING_REQUESTS, {"target_ongoing_requests": 128}, config.ingress.autoscaling_config
    )
    if options["autoscaling_config"]["max_replicas"] == 1:
        # It holds every request in flight, so it stays on the one node that does not come and go.
        options["ray_actor_options"]["resources"] = {HEAD_NODE_RESOURCE: 0.001}
    ingress: serve.Application = serve.deployment(
        serve.ingress()(HttpIngress),
        name="ingress",
        max_queued_requests=_MAX_WAITING_REQUESTS,
        backpressure_config={"status_code": 429, "retry_after_s": RETRY_AFTER_S},
        **options,
    ).bind(specs, models, compilers, config)
    return ingress


def model_options(model: ModelConfig, cluster_gpus: int, model_count: int) -> dict[str, Any]:
    """By default a model takes a GPU if there is one, or a share if there are more models than GPUs."""
    num_gpus = model.num_gpus
    if num_gpus is None:
        num_gpus = 1 / math.ceil(model_count / cluster_gpus) if cluster_gpus else 0
    scaling = {
        "max_replicas": cluster_gpus if num_gpus else 1,
        "target_ongoing_requests": 0.75 * model.max_batch_size,
    }
    # One batch runs while the next waits in the engine. The rest wait in Serve, for any replica.
    options = _options(2 * model.max_batch_size, scaling, model.autoscaling_config, model.num_cpus, num_gpus)
    # Serve uses a deployment's name in file names and ids.
    name = model.served_name.replace("/", "--").replace("#", "--")
    return {
        "name": f"model:{name}",
        "max_queued_requests": model.max_queued_requests,
        "request_router_config": {"request_router_class": PrefixAffinityRouter},
        **options,
    }


def _options(
    max_ongoing_requests: int,
    default_scaling: dict[str, Any],
    scaling: dict[str, Any],
    num_cpus: float = 0,
    num_gpus: float = 0,
) -> dict[str, Any]:
    at_least = max(1, scaling.get("min_replicas", 1), scaling.get("initial_replicas") or 1)
    max_replicas = max(at_least, default_scaling.get("max_replicas", 1))
    # Ray leaves a node's GPUs visible to an actor that asked for none.
    env_vars = REPLICA_VARIABLES if num_gpus else {**REPLICA_VARIABLES, "CUDA_VISIBLE_DEVICES": ""}
    resources = {"num_cpus": num_cpus, "num_gpus": num_gpus}
    return {
        "max_ongoing_requests": max_ongoing_requests,
        "autoscaling_config": {**default_scaling, "max_replicas": max_replicas, **scaling},
        "ray_actor_options": {**resources, "runtime_env": {"env_vars": env_vars}},
        # /health learns of a dead replica from these checks.
        "health_check_period_s": 2,
        "graceful_shutdown_timeout_s": DRAIN_S,
    }
