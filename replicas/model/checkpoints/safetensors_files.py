"""The tensors in a folder of safetensors files, each read when it is asked for."""

import json
from pathlib import Path

import torch
from safetensors import safe_open

from replicas.errors import EngineStartError


class SafetensorsFiles:
    def __init__(self, folder: Path) -> None:
        single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
        if single.exists():
            paths = [single]
        elif index.exists():
            paths = [folder / name for name in {*json.loads(index.read_bytes())["weight_map"].values()}]
        else:
            raise EngineStartError(f"{folder} has neither {single.name} nor {index.name}.")
        # A mapped file would count as the replica's memory, all through loading.
        files = [safe_open(path, "pt", backend="pread") for path in paths]
        self._file_of = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        slices = {name: file.get_slice(name) for name, file in self._file_of.items()}
        self.shapes: dict[str, list[int]] = {name: each.get_shape() for name, each in slices.items()}
        self.dtypes: dict[str, str] = {name: each.get_dtype() for name, each in slices.items()}

    def read(self, name: str, expert: int | None = None) -> torch.Tensor:
        """With `expert`, only that part of its first dimension."""
        file = self._file_of[name]
        tensor: torch.Tensor = file.get_tensor(name) if expert is None else file.get_slice(name)[expert]
        return tensor

    def read_if_present(self, name: str) -> torch.Tensor | None:
        return self.read(name) if name in self.shapes else None
