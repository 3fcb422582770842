"""The tensors of a GGUF file, as transformers names and orders them. The `gguf` package decodes them."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from replicas.errors import EngineStartError
from replicas.model.checkpoints.stored import Block, Source, StoredWeight
from replicas.model.quantised import (
    INT4_LEVELS,
    Matrix,
    Quantised,
    columns_of,
    in_groups,
    quantise,
    stacked,
)


class _Grid(NamedTuple):
    """A GGUF type whose levels are evenly spaced, with codes of four bits at most."""

    code_bytes: slice
    """Where the codes lie within a block."""
    steps: int
    group: int


_GRIDS = {
    Type.Q4_0: _Grid(slice(2, None), 15, 32),
    Type.Q4_1: _Grid(slice(4, None), 15, 32),
    Type.Q4_K: _Grid(slice(16, None), 15, 32),
    Type.Q3_K: _Grid(slice(0, 96), 7, 16),
    Type.Q2_K: _Grid(slice(16, 80), 3, 16),
}
# A K-quant file has IQ4_NL, Q5_0 and Q5_1 where a row is not a multiple of 256.
_TO_8_BITS = {Type.Q8_0, Type.Q6_K, Type.Q5_K, Type.Q5_0, Type.Q5_1, Type.IQ4_NL}
_FLOATS = {Type.F32: torch.float32, Type.F16: torch.float16, Type.BF16: torch.bfloat16}
_WEIGHTS_AT_ONCE = 1 << 18

_MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.{expert}.gate_proj",
    "ffn_up_exps": "mlp.experts.{expert}.up_proj",
    "ffn_down_exps": "mlp.experts.{expert}.down_proj",
}
_GEMMA_MODULES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
# In these architectures llama.cpp's RoPE rotates adjacent pairs, and transformers' the two halves.
_INTERLEAVED = {"llama", "granite", "smollm3"}
_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")


def stored_weights(path: Path, config: Any) -> dict[str, torch.Tensor]:
    return {
        name: weight
        for each in gguf.GGUFReader(path).tensors
        for name, weight in _weights(path, each, config)
    }


def check_types(reader: gguf.GGUFReader) -> None:
    if others := {each.tensor_type for each in reader.tensors} - {*_GRIDS, *_TO_8_BITS, *_FLOATS}:
        raise EngineStartError(
            f"GGUF tensors of the type {', '.join(sorted(each.name for each in others))} are not supported. "
            "Choose a Q8_0, Q4_0 or K-quant file."
        )


def _weights(path: Path, tensor: gguf.ReaderTensor, config: Any) -> Iterator[tuple[str, torch.Tensor]]:
    is_gemma = config.model_type == "gemma3_text"
    modules, parts = _MODULES | _GEMMA_MODULES if is_gemma else _MODULES, _NAME.fullmatch(tensor.name)
    if tensor.name == "rope_freqs.weight":  # already in the config's `rope_parameters`
        return
    if not parts or parts[2] not in modules:
        raise EngineStartError(f"The GGUF tensor {tensor.name} has no place in a {config.model_type} model.")
    layer, module, kind = parts.groups()
    name = f"{f'model.layers.{layer}.' if layer else ''}{modules[module]}.{kind}"
    shape = [int(size) for size in reversed(tensor.shape)]
    experts, rows = shape[0] if len(shape) == 3 else 1, shape[-2] if shape[1:] else shape[0]
    order = None
    if module in ("attn_q", "attn_k") and config.model_type in _INTERLEAVED:
        order = np.arange(rows).reshape(-1, config.head_dim // 2, 2).mT.ravel()
    size = tensor.n_bytes // experts
    for expert in range(experts):
        read = partial(
            _read, path, tensor.data_offset + expert * size, size // rows, tensor.tensor_type, order
        )
        if shape[1:]:
            source = Source.in_file(read, shape, is_quantised=tensor.tensor_type not in _FLOATS)
            yield name.format(expert=expert), StoredWeight([source], shape[-2:])
        else:  # llama.cpp has added the 1 that Gemma's norms add
            yield (
                name,
                read(Block(range(rows), range(1))).float().flatten() - int(is_gemma and "norm" in module),
            )


def _read(
    path: Path, start: int, row_bytes: int, kind: Type, order: np.ndarray | None, block: Block
) -> Matrix:
    """Rows are read whole, since a block's columns may begin inside one of the file's groups."""
    rows = np.array(block.rows) if order is None else order[block.rows]
    first, count = rows.min(), np.ptp(rows) + 1
    data = np.fromfile(path, np.uint8, count * row_bytes, offset=start + first * row_bytes).reshape(count, -1)
    matrix = _matrix_of(data if order is None else data[rows - first], kind)
    return matrix if len(block.columns) == matrix.shape[1] else columns_of(matrix, block.columns)


def _matrix_of(data: np.ndarray, kind: Type) -> Matrix:
    if kind in _FLOATS:
        return torch.from_numpy(data).view(_FLOATS[kind])
    rows = max(1, _WEIGHTS_AT_ONCE // gguf.quant_shape_from_byte_shape(data.shape, kind)[1])
    chunks = np.split(data, range(rows, len(data), rows))
    return stacked(
        [_on_grid(each, kind) if kind in _GRIDS else quantise(_decoded(each, kind), 8) for each in chunks]
    )


def _on_grid(data: np.ndarray, kind: Type) -> Quantised:
    """Recovers scales and offsets, by decoding the blocks with all code bits cleared and then all set."""
    grid = _GRIDS[kind]

    def groups_with(byte: int | None) -> torch.Tensor:
        blocks = data.reshape(len(data), -1, gguf.GGML_QUANT_SIZES[kind][1]).copy()
        if byte is not None:
            blocks[..., grid.code_bytes] = byte
        return in_groups(_decoded(blocks.reshape(data.shape), kind), grid.group)

    offsets = groups_with(0)[..., :1].clone()
    scales = (groups_with(255)[..., :1] - offsets) / grid.steps
    codes = groups_with(None).sub_(offsets).div_(scales).nan_to_num_(0).round_().to(torch.uint8)
    return Quantised(codes.flatten(1), INT4_LEVELS, grid.group, scales[..., 0], offsets[..., 0])


def _decoded(data: np.ndarray, kind: Type) -> torch.Tensor:
    return torch.from_numpy(gguf.dequantize(data, kind))
