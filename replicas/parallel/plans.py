"""Says how each of a model's modules is split, in the words of transformers' `base_model_tp_plan`."""

from fnmatch import fnmatchcase
from typing import Any

# Rules that some models' plans lack. Experts never follow a plan: each rank takes some of them, whole.
_ATTENTION = {f"*.self_attn.{name}_proj": "colwise" for name in "qkv"} | {"*.self_attn.o_proj": "rowwise"}
_SHARED_MLP = {"*.shared_mlp.input_linear": "packed_colwise", "*.shared_mlp.output_linear": "rowwise"}
_ADDED = {"gpt_oss": _ATTENTION | {"*.self_attn.sinks": "colwise"}, "granitemoehybrid": _SHARED_MLP}

# Styles to ignore: they matter only to training, or `shard` handles them for every model.
_NOT_SPLIT = ("replicated_with_grad_allreduce", "mla_kv_a_proj", "embedding_rowwise")


def plan_of(text_config: Any) -> dict[str, str]:
    own = {
        key: style for key, style in (text_config.base_model_tp_plan or {}).items() if ".experts" not in key
    }
    return _ADDED.get(text_config.model_type, {}) | {
        k: style for k, style in own.items() if style not in _NOT_SPLIT
    }


def style_of(path: str, plan: dict[str, str]) -> str | None:
    return next((style for pattern, style in plan.items() if fnmatchcase(path, pattern)), None)
