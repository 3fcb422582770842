"""An engine's settings, from a model's config and what Ray gave this actor."""

import joblib  # type: ignore[import-untyped]
import ray
import transformers

from deployments.model.spec import ModelSpec
from replicas.model.architectures.support import check_support
from replicas.model.checkpoints.files import model_folder
from replicas.settings import EngineSettings


def engine_settings(spec: ModelSpec) -> EngineSettings:
    """It downloads the weights, unless the model is refused."""
    config, ranks = spec.config, spec.config.tensor_parallel
    check_support(transformers.AutoConfig.from_pretrained(model_folder(config.id)), spec.context, ranks)
    gpu_share = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
    return EngineSettings(
        model_id=model_folder(config.id, weights=True),
        max_model_len=spec.context,
        dtype=config.dtype,
        quantization=config.quantization,
        kv_cache_bytes=config.kv_cache_bytes,
        **config.step_size(gpu_share)._asdict(),
        step_timeout_s=config.step_timeout_s,
        threads=int(config.num_cpus) or max(joblib.cpu_count() // ranks, 1),
        gpu_share=gpu_share,
        takes_images=spec.takes_images,
        adapter_bytes=config.adapter_cache_bytes,
    )
