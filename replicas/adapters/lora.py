"""One adapter in host memory."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from safetensors import safe_open

from replicas.adapters.files import AdapterFiles, Target, refusal
from replicas.model.backends.transfer import huge_pages


@dataclass(frozen=True, eq=False)
class Lora:
    digest: bytes
    weights: torch.Tensor
    """All in one row. A module has its A as [rank, input], and then its scaled B as [rank, output]."""
    targets: dict[str, Target]
    offsets: dict[str, int]

    def matrices(self, module: str) -> tuple[torch.Tensor, torch.Tensor]:
        target = self.targets[module]
        sizes = [target.rank * target.inputs, target.rank * target.outputs]
        down, up = self.weights[self.offsets[module] :][: sum(sizes)].split(sizes)
        return down.view(target.rank, -1), up.view(target.rank, -1)


def read_lora(files: AdapterFiles, shapes: Mapping[str, tuple[int, int]], dtype: torch.dtype) -> Lora:
    """`shapes` has the outputs and the inputs of each of the model's layers that can be adapted."""
    pieces, offsets, at = [], {}, 0
    with safe_open(files.weights, "pt") as file:
        for module, target in files.targets.items():
            if module not in shapes:
                raise refusal(
                    f"it changes {module}, which is no plain linear layer of this model's text tower"
                )
            if shapes[module] != (target.outputs, target.inputs):
                raise refusal(f"its {module} has another shape than this model's, so it was made for another")
            down, up = (file.get_tensor(f"{target.stored_as}.lora_{which}.weight") for which in "AB")
            pieces += [down.to(dtype).flatten(), (up.float() * target.scale).T.to(dtype).flatten()]
            offsets[module], at = at, at + down.numel() + up.numel()
    weights = torch.cat(pieces, out=huge_pages(at * dtype.itemsize).view(dtype))
    if not weights.isfinite().all():
        raise refusal("some of its weights are not finite")
    digest = hashlib.sha256(ascii(files.targets).encode())
    digest.update(weights.view(torch.uint8).numpy().data)
    return Lora(digest.digest(), weights, files.targets, offsets)
