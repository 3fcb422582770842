"""Builds the Serve application: one ingress, one compiler pool, and a deployment for each model."""

import math
from typing import Any

import ray
from ray import serve

from deployments.compilers.deployment import Compilers
from deployments.config import DRAIN_S, AppConfig, CompilersConfig, IngressConfig, ModelConfig
from deployments.ingress.access import api_key
from deployments.ingress.http import HttpIngress
from deployments.model.adapters import read_adapter_specs
from deployments.model.deployment import Model
from deployments.model.reading import read_model_spec
from deployments.model.router import PrefixAffinityRouter
from deployments.model.spec import ModelSpec
from deployments.serve_compat import (
    HEAD_NODE_RESOURCE,
    REPLICA_VARIABLES,
    SessionHashRouter,
    free_resources_by_node,
    pin_version,
    running_footprints,
)
from deployments.updates.surge import Footprint, able_to_surge, reserved_by
from deployments.updates.versions import compilers_version, ingress_version, model_version
from grammar_cache.request_errors import RETRY_AFTER_S

# Requests in the ingress and the compiler pool mostly wait, so a high limit keeps quick ones from queueing.
_MAX_WAITING_REQUESTS = 1024
_CPUS_FOR_EACH_COMPILER_REPLICA = 16
_CPUS_FOR_EACH_INGRESS_REPLICA = 4
_MAX_INGRESS_REPLICAS = 8
# One batch runs while the next waits in the engine. Further requests wait in Serve, for any replica.
_BATCHES_IN_A_REPLICA = 2
# New replicas that start beside the old ones in an update. Serve rounds up, and stops a fifth at a time.
_SURGE_PERCENT = 20
_CPU_VARIABLES = {
    # Ray leaves a node's GPUs visible to an actor that asked for none.
    "CUDA_VISIBLE_DEVICES": "",
    # OpenMP's threads spin through the short gaps within a step, but sleep between steps so that Ray can run.
    "GOMP_SPINCOUNT": "3000",
}


def build(config: AppConfig) -> serve.Application:
    specs = [read_model_spec(model) for model in config.models]

    compilers = pin_version(
        serve.deployment(Compilers, **_compilers_options(config.compilers)), compilers_version(config)
    ).bind({spec.source for spec in specs if not spec.config.starts_at_zero}, config.compilers)

    deployments = _model_deployments(specs, config)
    models = [
        model.bind(spec, compilers, config.recovery) for spec, model in zip(specs, deployments, strict=True)
    ]
    batch_sizes = [each.max_ongoing_requests // _BATCHES_IN_A_REPLICA for each in deployments]

    nodes, cpus = sum(node["Alive"] for node in ray.nodes()), int(ray.cluster_resources().get("CPU", 0))
    options = ingress_options(config.ingress, nodes, cpus)
    # The adapters go in `user_config`, which Serve applies to running replicas without a restart.
    adapters = {
        spec.config.served_name: {name: each._asdict() for name, each in read_adapter_specs(spec).items()}
        for spec in specs
    }
    ingress = serve.deployment(serve.ingress()(HttpIngress), user_config=adapters, **options)
    ingress = pin_version(ingress, ingress_version(specs, config))
    return ingress.bind(specs, models, compilers, config, batch_sizes, needs_key=bool(api_key()))


def _compilers_options(compilers: CompilersConfig) -> dict[str, Any]:
    replicas = max(1, int(ray.cluster_resources().get("CPU", 0)) // _CPUS_FOR_EACH_COMPILER_REPLICA)
    # Compiling is bursty and a replica takes many seconds to start, so only a lasting queue scales the pool
    # up.
    scaling = {"target_ongoing_requests": 4 * compilers.workers, "max_replicas": replicas}
    return {
        "name": "compilers",
        "request_router_config": {"request_router_class": SessionHashRouter},
        "max_surge_percent": _SURGE_PERCENT,  # the pool reserves no resources, so there is always room
        **_options(_MAX_WAITING_REQUESTS, scaling, compilers.autoscaling_config),
    }


def ingress_options(ingress: IngressConfig, nodes: int, cpus: int) -> dict[str, Any]:
    """The replica count is fixed by default: a replica that is scaled down loses its longest requests."""
    asked = ingress.autoscaling_config
    usual = max(min(2, nodes), min(cpus // _CPUS_FOR_EACH_INGRESS_REPLICA, _MAX_INGRESS_REPLICAS))
    replicas = min(usual, asked.get("max_replicas", usual), asked.get("initial_replicas") or usual)
    scaling = {"target_ongoing_requests": 128, "min_replicas": replicas}
    options = _options(_MAX_WAITING_REQUESTS, scaling, asked)
    most = options["autoscaling_config"]["max_replicas"]
    if most == 1:
        # A lone ingress holds every request in flight, so pin it to the head node, which is never removed.
        options["ray_actor_options"]["resources"] = {HEAD_NODE_RESOURCE: 0.001}
    elif most <= nodes:
        options["max_replicas_per_node"] = 1
    return {
        "name": "ingress",
        "max_queued_requests": _MAX_WAITING_REQUESTS,
        "backpressure_config": {"status_code": 429, "retry_after_s": RETRY_AFTER_S},
        # With an ingress on every node, a new one has nowhere to start. Replicas then restart in turn.
        "max_surge_percent": 0 if 1 < most == nodes else _SURGE_PERCENT,
        **options,
    }


def _model_deployments(specs: list[ModelSpec], config: AppConfig) -> list[serve.Deployment]:
    cluster_gpus = int(ray.cluster_resources().get("GPU", 0))
    all_options = models_options([spec.config for spec in specs], cluster_gpus)
    wanted = {
        options["name"]: Footprint(
            model_version(spec, config, options["ray_actor_options"]["num_gpus"]),
            reserved_by(options["ray_actor_options"], options.get("placement_group_bundles")),
            _replicas_at_start(options["autoscaling_config"]),
        )
        for spec, options in zip(specs, all_options, strict=True)
    }
    surging = able_to_surge(wanted, running_footprints(), free_resources_by_node())
    return [
        pin_version(
            serve.deployment(
                Model, max_surge_percent=_SURGE_PERCENT if options["name"] in surging else 0, **options
            ),
            wanted[options["name"]].version,
        )
        for options in all_options
    ]


def models_options(models: list[ModelConfig], cluster_gpus: int) -> list[dict[str, Any]]:
    ranks = [model.tensor_parallel for model in models if model.num_gpus != 0]
    left = max(cluster_gpus - sum(count for count in ranks if count > 1), 1)
    share = 1 / math.ceil(max(ranks.count(1), 1) / left)
    return [model_options(model, cluster_gpus, share) for model in models]


def model_options(model: ModelConfig, cluster_gpus: int, share: float = 1) -> dict[str, Any]:
    """By default a model takes a whole GPU, or `share` of one if the cluster has too few."""
    num_gpus = model.num_gpus
    if num_gpus is None:
        num_gpus = (share if model.tensor_parallel == 1 else 1) if cluster_gpus else 0
    batch_size = model.step_size(num_gpus).max_batch_size
    scaling = {
        "max_replicas": cluster_gpus // model.tensor_parallel if num_gpus else 1,
        "target_ongoing_requests": 0.75 * batch_size,
    }
    options = _options(
        _BATCHES_IN_A_REPLICA * batch_size, scaling, model.autoscaling_config, model.num_cpus, num_gpus
    )
    if model.tensor_parallel > 1:
        # Ray refuses an empty bundle, hence the 0.01 CPU.
        bundle = {"CPU": max(model.num_cpus, 0.01)} | ({"GPU": num_gpus} if num_gpus else {})
        options |= {
            "placement_group_bundles": [bundle] * model.tensor_parallel,
            "placement_group_strategy": "PACK",
        }
    return {
        "name": model.deployment_name,
        "max_queued_requests": model.max_queued_requests,
        "request_router_config": {
            "request_router_class": PrefixAffinityRouter,
            "request_routing_stats_period_s": 2,
        },
        **options,
    }


def _options(
    max_ongoing_requests: int,
    default_scaling: dict[str, Any],
    scaling: dict[str, Any],
    num_cpus: float = 0,
    num_gpus: float = 0,
) -> dict[str, Any]:
    at_least = max(1, _replicas_at_start(default_scaling | scaling))
    max_replicas = max(at_least, default_scaling.get("max_replicas", 1))
    env_vars = REPLICA_VARIABLES if num_gpus else REPLICA_VARIABLES | _CPU_VARIABLES
    resources = {"num_cpus": num_cpus, "num_gpus": num_gpus}
    return {
        "max_ongoing_requests": max_ongoing_requests,
        "autoscaling_config": {**default_scaling, "max_replicas": max_replicas, **scaling},
        "ray_actor_options": {**resources, "runtime_env": {"env_vars": env_vars}},
        # /health learns of a dead replica from these checks.
        "health_check_period_s": 2,
        "graceful_shutdown_timeout_s": DRAIN_S,
    }


def _replicas_at_start(scaling: dict[str, Any]) -> int:
    return int(max(scaling.get("min_replicas", 1), scaling.get("initial_replicas") or 0))
