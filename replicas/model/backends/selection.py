"""Chooses the back end, and refuses to start if the replica was given a GPU that it cannot use."""

import os

import torch

from replicas.errors import EngineStartError
from replicas.model.backends.cuda.gpu import find_gpu
from replicas.model.backends.interface import Backend
from replicas.settings import EngineSettings


def choose_backend(settings: EngineSettings) -> Backend:
    require_gpus(settings.gpu_share)
    # Imported late, so that a CPU needs no Triton and a GPU no Numba.
    if gpu := find_gpu():
        from replicas.model.backends.cuda.backend import CudaBackend

        return CudaBackend(gpu, settings)
    from replicas.model.backends.cpu.backend import CpuBackend

    return CpuBackend(settings)


def require_gpus(gpu_share: float | None, ranks: int = 1) -> None:
    """`gpu_share` is for each rank. None takes GPUs if there are any, and 0 takes none."""
    if gpu_share and not torch.cuda.is_available():
        raise EngineStartError(
            f"This replica was given a GPU and cannot use it: {_why_no_gpu()}. "
            "To run on the CPU instead, set `num_gpus: 0`."
        )
    if gpu_share != 0 and 0 < (gpus := torch.cuda.device_count()) < ranks:
        raise EngineStartError(f"`tensor_parallel` is {ranks}, and there are {gpus} GPUs.")


def describe_device(gpu_share: float) -> str:
    if not torch.cuda.is_available():
        return "the CPU"
    return f"{torch.cuda.get_device_name()}, with {gpu_share or 1:.0%} of its memory"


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
