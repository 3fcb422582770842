"""The tensors in a folder of safetensors files, each read when it is asked for."""

import json
from pathlib import Path
from typing import cast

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
        # `pread`, because a memory-mapped file would count as the replica's memory all through loading.
        files = {path: safe_open(path, "pt", backend="pread") for path in paths}
        self._path_of = {name: path for path, file in files.items() for name in file.keys()}  # noqa: SIM118
        self._file_of = {name: files[path] for name, path in self._path_of.items()}
        slices = {name: file.get_slice(name) for name, file in self._file_of.items()}
        self.shapes: dict[str, list[int]] = {name: each.get_shape() for name, each in slices.items()}
        self.dtypes: dict[str, str] = {name: each.get_dtype() for name, each in slices.items()}

    def read(self, name: str, expert: int | None = None, *spans: range) -> torch.Tensor:
        """Reads a tensor, or a slice: `expert` indexes the first dimension, and `spans` narrow the next."""
        file, shape = self._file_of[name], self.shapes[name]
        if expert is None and all(len(span) == size for span, size in zip(spans, shape, strict=False)):
            return cast(torch.Tensor, file.get_tensor(name))
        index = (*(() if expert is None else (expert,)), *(slice(each.start, each.stop) for each in spans))
        with safe_open(self._path_of[name], "pt") as mapped:  # `pread` would read all of the tensor
            return cast(
                torch.Tensor, mapped.get_slice(name)[index].clone(memory_format=torch.contiguous_format)
            )

    def read_if_present(self, name: str) -> torch.Tensor | None:
        return self.read(name) if name in self.shapes else None
