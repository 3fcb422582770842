"""The flags that describe a model, and the checks before it starts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click
from pydantic import ValidationError

from replicas.errors import EngineStartError
from replicas.settings import DType, Quantization

if TYPE_CHECKING:
    from deployments.config import AppConfig, ModelConfig

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

_FLAGS = [
    click.option(
        "--quantization",
        type=click.Choice(get_args(Quantization)),
        help="By default none. int8 is much faster on a CPU, and a little less accurate.",
    ),
    click.option("--dtype", type=click.Choice(get_args(DType)), help="Of weights that are not quantised."),
    click.option("--max-model-len", type=int, metavar="TOKENS", help="Of a prompt and its answer together."),
    click.option("--max-batch-size", type=int, metavar="N", help="The most sequences that run at once."),
    click.option("--kv-cache-bytes", metavar="SIZE", help="The KV cache's budget, as in 4GiB."),
    click.option("--tensor-parallel", type=int, metavar="N", help="Split the model over N GPUs."),
    click.option("--num-gpus", type=float, metavar="SHARE", help="From 0, for the CPU, to 1."),
]


def model_flags(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def given(**flags: Any) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}


def validated_config(args: dict[str, Any]) -> "AppConfig":
    """Validates `args` that were built from flags, and names the flag in any error."""
    from deployments.config import AppConfig

    try:
        return AppConfig.model_validate(args)
    except ValidationError as error:
        first = error.errors()[0]
        keys = [step for step in first["loc"] if isinstance(step, str) and step not in ("models", "id")]
        flag = f"--{keys[0].replace('_', '-')}: " if keys else ""
        raise click.ClickException(
            f"{flag}{first['msg'].removeprefix('Value error, ').rstrip('.')}."
        ) from None


def prepare_all(models: Sequence["ModelConfig"], runs_here: bool = True) -> None:
    """Checks the models and downloads their weights. The hub client shows its own progress bar."""
    with without_traceback():
        to_check = [model for model in models if _needs_preflight(model)]
        if to_check and runs_here:
            from gramserve.command.launch.preflight import prepare

            for model in to_check:
                prepare(model, partial(click.echo, err=True))


def _needs_preflight(model: "ModelConfig") -> bool:
    """Preflight imports torch, which is slow, so a wrong name or a cached hub model skips it."""
    from replicas.model.checkpoints.files import has_weights, model_folder
    from replicas.sources.local import local_path

    folder = model_folder(model.id)
    sizes = model.num_gpus, model.max_model_len, model.kv_cache_bytes, model.tensor_parallel > 1
    return any((local_path(model.id), model.adapters, *sizes, not has_weights(folder)))


@contextmanager
def without_traceback() -> Iterator[None]:
    try:
        yield
    except (EngineStartError, OSError) as error:
        raise click.ClickException(str(error)) from None
