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
from deployments.config import AppConfig, Restarts
from deployments.model.spec import ModelSpec


def compilers_version(config: AppConfig) -> str:
    """The models are left out: the pool loads a new one's vocabulary when it is first asked for it."""
    return _version(config.settings_for(Restarts.COMPILERS))


def model_version(spec: ModelSpec, config: AppConfig, num_gpus: float = 0) -> str:
    model = _model_settings(spec, Restarts.MODEL)
    return _version(config.settings_for(Restarts.MODEL), model, spec.config.adapter_bytes(num_gpus))


def ingress_version(specs: list[ModelSpec], config: AppConfig) -> str:
    models = [(_model_settings(spec, Restarts.INGRESS), spec.sampling) for spec in specs]
    return _version(config.settings_for(Restarts.INGRESS), models)


def _model_settings(spec: ModelSpec, deployment: Restarts) -> object:
    """Adds derived values. So `max_images` restarts the model only if it turns images on or off."""
    return spec.config.settings_for(deployment), spec.source, spec.context, spec.takes_images


def _version(*settings: object) -> str:
    return hashlib.sha256(json.dumps([_source_hash(), settings], sort_keys=True).encode()).hexdigest()[:16]


@cache
def _source_hash() -> str:
    digest = hashlib.sha256()
    for package in (deployments, replicas, grammar_cache):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()
