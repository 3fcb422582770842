"""Each deployment's version: a hash of our code, and of the settings and the models' files that it reads.

Serve replaces a deployment's replicas when its version changes. Each field in config.py declares which
deployments it `Restarts`.
"""

import hashlib
import json
from functools import cache
from pathlib import Path

import deployments
import grammar_cache
import replicas
from deployments.config import AppConfig
from deployments.model.spec import ModelSpec

# Of a model's settings. Serve applies the first kind to replicas as they run.
_READ_BY_SERVE = {"autoscaling_config", "max_queued_requests", "adapters"}
READ_ONLY_BY_REPLICAS = {
    "num_gpus",
    "num_cpus",
    "tensor_parallel",
    "adapter_cache_bytes",
    "kv_cache_bytes",
    "max_batch_size",
    "max_step_tokens",
    "step_timeout_s",
    "constraint_cache_bytes",
}
READ_ONLY_BY_INGRESS = {
    "default_max_tokens",
    "sampling",
    "on_max_tokens",
    "on_repetition",
    "key_order",
    "schema_in_prompt",
    "tool_format",
    "thinking_markers",
    "max_images",
    "max_image_pixels",
}


def compilers_version(config: AppConfig) -> str:
    """The models are left out: the pool loads a new one's vocabulary when it is first asked for it."""
    return _version(config.compilers.model_dump(mode="json", exclude={"autoscaling_config"}))


def model_version(spec: ModelSpec, config: AppConfig, num_gpus: float = 0) -> str:
    settings, recovery = _settings(spec, READ_ONLY_BY_INGRESS), config.recovery.model_dump(mode="json")
    return _version(settings, spec.config.adapter_bytes(num_gpus), recovery)


def ingress_version(specs: list[ModelSpec], config: AppConfig) -> str:
    own = config.model_dump(
        mode="json", exclude={"models": True, "compilers": True, "ingress": {"autoscaling_config"}}
    )
    return _version(own, [(_settings(spec, READ_ONLY_BY_REPLICAS), spec.sampling) for spec in specs])


def _settings(spec: ModelSpec, unread: set[str]) -> object:
    return (
        spec.config.model_dump(mode="json", exclude=_READ_BY_SERVE | unread),
        spec.source,
        spec.context,
        spec.takes_images,
    )


def _version(*settings: object) -> str:
    return hashlib.sha256(json.dumps([_source_hash(), settings], sort_keys=True).encode()).hexdigest()[:16]


@cache
def _source_hash() -> str:
    digest = hashlib.sha256()
    for package in (deployments, replicas, grammar_cache):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()
