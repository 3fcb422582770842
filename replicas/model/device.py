"""Chooses the back end, and refuses to start if the replica was given a GPU that it cannot use."""

import os

import torch

from grammar_cache.tokens.pretrained import read_config
from replicas.errors import EngineStartError
from replicas.model.checkpoints.files import model_folder
from replicas.model.checkpoints.schemes import Scheme
from replicas.model.linear.precision import Precision
from replicas.settings import DType

# Prefixes of model types. Gemma 2, Gemma 3 and GLM-4 are unstable in float16, which ends at 65,504.
# Their successors avoid float16 too, since the bitmask would hide the damage.
_UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma4", "glm4")


def require_given_gpu(gpu_share: float) -> None:
    if gpu_share and not torch.cuda.is_available():
        raise EngineStartError(
            f"This replica was given a GPU and cannot use it: {_why_no_gpu()}. "
            "To run on the CPU instead, set `num_gpus: 0`."
        )


def dtype_on_gpu(preferred: DType, model_id: str) -> DType:
    """For `dtype: auto`. `preferred` is float16 where the GPU lacks bfloat16."""
    if preferred != "float16":
        return preferred
    model_type = read_config(model_folder(model_id)).get_text_config().model_type
    return "float32" if model_type.startswith(_UNSTABLE_IN_FLOAT16) else preferred


def describe_device(gpu_share: float) -> str:
    if not torch.cuda.is_available():
        return "the CPU"
    return f"{torch.cuda.get_device_name()}, with {gpu_share or 1:.0%} of its memory"


def describe_weights(precision: Precision, scheme: Scheme, dtype: DType) -> str:
    if scheme:
        return f"{scheme.get('quant_method')}, " + (
            f"at most {precision.bits} bits" if precision.bits else "as stored"
        )
    if precision.bits:
        return f"int{precision.bits}"
    is_packed = precision.device.type == "cpu" and dtype in ("auto", "float16")
    return "float16" if is_packed else str(precision.activations).removeprefix("torch.")


def _why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA, so install its CUDA build"
    try:
        torch.cuda.init()  # unlike `is_available`, it says what is wrong, such as a driver that is too old
    except RuntimeError as error:
        cause = str(error).strip().rstrip(".")
    else:
        cause = "torch finds no device"
    return f"{cause} (CUDA_VISIBLE_DEVICES is {os.environ.get('CUDA_VISIBLE_DEVICES')!r})"
