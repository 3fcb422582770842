"""An engine's settings, from a model's config and what Ray gave this actor."""

import joblib  # type: ignore[import-untyped]
import ray

from deployments.model.spec import ModelSpec
from replicas.settings import EngineSettings


def engine_settings(spec: ModelSpec) -> EngineSettings:
    config, ranks = spec.config, spec.config.tensor_parallel
    gpu_share = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
    return EngineSettings(
        model_id=spec.source,
        max_model_len=spec.context,
        dtype=config.dtype,
        quantization=config.quantization,
        kv_cache_bytes=config.kv_cache_bytes,
        **config.step_size(gpu_share)._asdict(),
        step_timeout_s=config.step_timeout_s,
        threads=int(config.num_cpus) or max(joblib.cpu_count() // ranks, 1),
        gpu_share=gpu_share,
        takes_images=spec.takes_images,
        adapter_bytes=config.adapter_bytes(gpu_share),
        constraint_cache_bytes=config.constraint_cache_bytes,
    )
