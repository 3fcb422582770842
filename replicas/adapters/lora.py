"""One adapter in host memory."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from safetensors import safe_open

from replicas.adapters.files import AdapterFiles, Target, refusal
from replicas.transfer import huge_pages


@dataclass(frozen=True, eq=False)
class Lora:
    digest: bytes
    weights: torch.Tensor
    """One flat tensor. Each module has its A as [rank, input], then its scaled B as [rank, output]."""
    targets: dict[str, Target]
    offsets: dict[str, int]

    def matrices(self, module: str) -> tuple[torch.Tensor, torch.Tensor]:
        target = self.targets[module]
        sizes = [target.rank * target.inputs, target.rank * target.outputs]
        down, up = self.weights[self.offsets[module] :][: sum(sizes)].split(sizes)
        return down.view(target.rank, -1), up.view(target.rank, -1)


def fit_to_model(files: AdapterFiles, shapes: Mapping[str, tuple[int, int]]) -> AdapterFiles:
    """Checks an adapter against the model, and drops its no-op targets.

    `shapes` has the (outputs, inputs) of each layer that can take an adapter.
    """
    with safe_open(files.weights, "pt") as file:
        for module, target in files.targets.items():
            # Names such as q_proj match a vision tower's layers too. Training on text leaves those at zero.
            if module not in shapes and file.get_tensor(f"{target.stored_as}.lora_B.weight").any():
                raise refusal(
                    f"it changes {module}, which is no plain linear layer of this model's text tower"
                )
            if module in shapes and shapes[module] != (target.outputs, target.inputs):
                raise refusal(f"its {module} has another shape than this model's, so it was made for another")
    if not (targets := {module: each for module, each in files.targets.items() if module in shapes}):
        raise refusal("it changes no linear layer of this model's text tower")
    return files._replace(targets=targets)


def read_lora(files: AdapterFiles, dtype: torch.dtype) -> Lora:
    pieces, offsets, at = [], {}, 0
    with safe_open(files.weights, "pt") as file:
        for module, target in files.targets.items():
            down, up = (file.get_tensor(f"{target.stored_as}.lora_{which}.weight") for which in "AB")
            pieces += [down.to(dtype).flatten(), (up.float() * target.scale).T.to(dtype).flatten()]
            offsets[module], at = at, at + down.numel() + up.numel()
    weights = torch.cat(pieces, out=huge_pages(at * dtype.itemsize).view(dtype))
    if not weights.isfinite().all():
        raise refusal("some of its weights are not finite")
    digest = hashlib.sha256(ascii(files.targets).encode())
    digest.update(weights.view(torch.uint8).numpy().data)
    return Lora(digest.digest(), weights, files.targets, offsets)
