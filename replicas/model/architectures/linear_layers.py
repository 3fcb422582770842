"""Builds a decoder's linear layers, with quantisation, LoRA and tensor parallelism."""

from typing import Any

import torch
from torch import nn

from replicas.adapters.files import module_name
from replicas.adapters.kernels import LoraSlice
from replicas.adapters.layers import LoraLayers
from replicas.model.architectures.sharding import split_of
from replicas.model.precision import Precision


class LinearLayers:
    def __init__(self, model: Any, precision: Precision, adapted: LoraLayers) -> None:
        self.precision = precision
        self._adapted = adapted
        self._head = id(model.get_output_embeddings())
        self._names = {id(module): module_name(path) for path, module in model.named_modules()}

    def of(self, *modules: nn.Linear) -> nn.Module:
        """Fuses `modules` into one layer, whose output is theirs concatenated."""
        first = modules[0]
        weight = torch.cat([each.weight.detach() for each in modules]) if modules[1:] else first.weight
        bias = None if first.bias is None else torch.cat([each.bias.detach() for each in modules])
        layer = self.precision.linear(weight, bias, is_head=id(first) == self._head)
        parts, shapes, column = [], {}, 0
        for module in modules:
            name, split = self._names[id(module)], split_of(module)
            outputs, inputs = shapes[name] = (
                split.whole if split else (module.weight.shape[0], module.weight.shape[1])
            )
            for own in split.outputs if split else [range(outputs)]:
                parts.append(LoraSlice(name, split.inputs if split else range(inputs), own, column))
                column += len(own)
        layer = self._adapted.wrap(layer, parts, shapes)
        return split.around(layer) if split else layer
