"""Finds a PEFT adapter's files, and refuses any feature beyond plain LoRA. Does not import torch."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from replicas.errors import AdapterUnavailableError, EngineStartError, HubUnavailableError, InputError
from replicas.sources.hub import HubId, download
from replicas.sources.local import local_path, pinned_path

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = "unsupported_adapter"

_UNSUPPORTED_SETTINGS = (
    "use_dora use_qalora use_bdlora lora_bias modules_to_save layer_replication trainable_token_indices "
    "target_parameters alora_invocation_tokens arrow_config"
)
# Other initialisations, such as PiSSA, change the base model's weights before training.
_PLAIN_INITS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
# These settings only describe training, and stay in the config when PEFT converts an adapter to LoRA.
_HARMLESS_SETTINGS = {f"{each}_config" for each in ("eva", "megatron", "corda", "astra", "lora_ga")}
_MATRIX = re.compile(r"(?P<module>.+)\.lora_(?P<which>[AB])\.weight")
_WRAPPERS = re.compile(r"^((base_model|model|language_model|text_model|transformer|backbone)\.)+")


class Target(NamedTuple):
    """One module that an adapter changes."""

    stored_as: str
    rank: int
    inputs: int
    outputs: int
    scale: float


class AdapterFiles(NamedTuple):
    weights: Path
    targets: dict[str, Target]
    """By `module_name`."""

    @property
    def weight_count(self) -> int:
        return sum(each.rank * (each.inputs + each.outputs) for each in self.targets.values())


def module_name(path: str) -> str:
    """A module's path without wrapper prefixes, which differ between a model's classes."""
    return _WRAPPERS.sub("", path)


def refusal(problem: str) -> InputError:
    """The message omits the adapter's folder, which callers must not see."""
    return InputError(f"The adapter cannot be served: {problem}.", UNSUPPORTED)


def pinned_adapter(adapter_id: str) -> str:
    """An id that resolves to `adapter_id`'s current files on any node at any time, or else fails."""
    folder = adapter_folder(adapter_id, [CONFIG])
    if Path(adapter_id).exists():
        return pinned_path(adapter_id)
    return str(HubId.parse(adapter_id)._replace(revision=folder.name))


def adapter_folder(adapter_id: str, patterns: list[str]) -> Path:
    """From the hub, only the files that match `patterns` are downloaded."""
    try:
        return Path(local_path(adapter_id) or download(HubId.parse(adapter_id), patterns))
    except EngineStartError as error:
        problem = str(error).removeprefix(adapter_id).removeprefix(adapter_id.rpartition("@")[0])
        refused = refusal(f"it {problem.strip().removesuffix('.')}")
        is_transient = isinstance(error, HubUnavailableError)
        raise (AdapterUnavailableError(*refused.args) if is_transient else refused) from None


def find_adapter(adapter_id: str) -> AdapterFiles:
    folder = adapter_folder(adapter_id, [CONFIG, WEIGHTS])
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).exists()]:
        raise refusal(f"it has no {missing[0]}")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        _check_kind(config)
        with safe_open(folder / WEIGHTS, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        return AdapterFiles(folder / WEIGHTS, _targets(config, shapes))
    except (ValueError, KeyError, SafetensorError) as error:
        raise refusal(f"its files are damaged ({error!r:.100})") from None


def _check_kind(config: dict[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise refusal(f"it is {config.get('peft_type')}, and only LORA is supported")
    variants = (key for key in config if key.endswith("_config") and key not in _HARMLESS_SETTINGS)
    if used := next(filter(config.get, [*_UNSUPPORTED_SETTINGS.split(), *variants]), None):
        raise refusal(f"`{used}` is not supported")
    if config.get("bias", "none") != "none":
        raise refusal("a trained `bias` is not supported")
    if str(start := config.get("init_lora_weights", True)).lower() not in _PLAIN_INITS:
        raise refusal(f"it was begun with {start}, on other base weights. Have PEFT convert it to plain LoRA")


def _targets(config: dict[str, Any], shapes: dict[str, list[int]]) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for name in shapes:
        if name.endswith(".base_layer.weight"):
            raise refusal(
                f"it holds {module_name(name)}. If that is untrained, use `save_embedding_layers=False`"
            )
        if not ((found := _MATRIX.fullmatch(name)) and len(shapes[name]) == 2):
            raise refusal(f"{module_name(name)} is no LoRA matrix of a linear layer")
        module = found["module"]
        (rank, inputs), (outputs, same_rank) = (shapes[f"{module}.lora_{which}.weight"] for which in "AB")
        if rank != same_rank:
            raise ValueError(f"{module} has two ranks")
        patterns = (config.get("alpha_pattern") or {}).items()
        path = module.removeprefix("base_model.model.")
        alpha = next(
            (each for key, each in patterns if re.fullmatch(rf"(.*\.)?({key})", path)), config["lora_alpha"]
        )
        scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        target = Target(module, rank, inputs, outputs, scale)
        if targets.setdefault(module_name(module), target) != target:
            raise refusal(f"it has two pairs of matrices for {module_name(module)}")
    if not targets:
        raise ValueError("no weights")
    return targets
