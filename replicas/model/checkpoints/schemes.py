"""The quantisation schemes of safetensors checkpoints: which are served, and how each becomes `Quantised`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import torch

from replicas.errors import EngineStartError
from replicas.model.checkpoints.safetensors_files import SafetensorsFiles
from replicas.model.checkpoints.stored import Block, Source, StoredWeight
from replicas.model.quantised import (
    FP4_LEVELS,
    FP8_LEVELS,
    INT4_LEVELS,
    INT8_LEVELS,
    Matrix,
    Quantised,
    columns_of,
    groups_of,
)

Scheme = dict[str, Any]
"""A config's `quantization_config`."""

_COMPRESSED_FORMATS = {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "dense"}
_OTHER_FP8 = {
    "F8_E5M2": torch.float8_e5m2,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
}
_BYTE_LEVELS = {"I8": INT8_LEVELS, "F8_E4M3": FP8_LEVELS} | {
    name: torch.arange(256, dtype=torch.uint8).view(dtype).float() for name, dtype in _OTHER_FP8.items()
}
_FLOATS = {"F64", "F32", "F16", "BF16"}
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]


def scheme_of(config: Any) -> Scheme:
    """Empty if the checkpoint is not quantised."""
    found = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    return next(filter(None, found), {})


def unsupported_features(scheme: Scheme) -> Iterator[str]:
    match method := scheme.get("quant_method", "an unnamed method") if scheme else None:
        case "compressed-tensors":
            yield from _unsupported_in_compressed_tensors(scheme)
        case "awq" | "gptq":
            layout = str(scheme.get("checkpoint_format") or scheme.get("format") or "").lower()
            layout = layout if method == "gptq" else str(scheme.get("version") or layout).lower()
            if layout not in ("", "gemm", "gptq", "gptq_v2"):
                yield f"{method} weights in the {layout} layout"
            if scheme.get("bits", 4) not in ((4, 8) if method == "gptq" else (4,)):
                yield f"{method} weights of {scheme['bits']} bits"
            if extra := next(filter(scheme.get, ("dynamic", "rotation", "adapter")), None):
                yield f"{method} weights with `{extra}`"
        case None | "fp8" | "fbgemm_fp8" | "mxfp4" | "gguf":
            pass
        case _:
            yield f"weights quantised by {method}"


def _unsupported_in_compressed_tensors(scheme: Scheme) -> Iterator[str]:
    groups = (scheme.get("config_groups") or {}).values()
    formats = {str(group.get("format") or scheme.get("format")) for group in groups}
    formats.add((scheme.get("sparsity_config") or {}).get("format", "dense"))
    yield from (f"compressed-tensors in the format {each}" for each in sorted(formats - _COMPRESSED_FORMATS))
    if odd := {group["weights"]["num_bits"] for group in groups if group.get("weights")} - {4, 8}:
        yield f"compressed-tensors of {min(odd)} bits"
    if scheme.get("transform_config"):
        yield "compressed-tensors with transforms"


def stored_weights(files: SafetensorsFiles, scheme: Scheme) -> dict[str, torch.Tensor]:
    """The checkpoint's lazy weights, under the names that they would have if not quantised."""
    shapes, weights, taken = files.shapes, dict[str, torch.Tensor](), set[str]()
    method = scheme.get("quant_method")
    for name, shape in shapes.items():
        module = name.rpartition(".")[0]
        if name.endswith(".qweight"):
            if method not in ("awq", "gptq"):
                raise EngineStartError(
                    f"{name} is packed, and config.json has no `quantization_config` for it."
                )
            is_awq = method == "awq"
            parts = ("qweight", "qzeros", "scales", *(() if is_awq else ("g_idx",)))
            taken.update(f"{module}.{part}" for part in parts)
            inputs = shape[0] * (1 if is_awq else 32 // scheme.get("bits", 4))
            shape = [shapes[f"{module}.scales"][1], inputs]
            read = partial(_awq if is_awq else _gptq, files, scheme, module, shape)
            weights[f"{module}.weight"] = _stored([read], shape)
        elif name.endswith(".weight_packed"):
            taken.update(
                f"{module}.weight_{part}" for part in ("packed", "scale", "zero_point", "g_idx", "shape")
            )
            shape = files.read(f"{module}.weight_shape").tolist()
            weights[f"{module}.weight"] = _stored([partial(_packed, files, scheme, module, shape)], shape)
        elif name.endswith("_blocks") and method == "mxfp4":
            name = name.removesuffix("_blocks")
            taken.update((f"{name}_blocks", f"{name}_scales"))
            reads = [partial(_mxfp4, files, name, expert) for expert in range(shape[0])]
            weights[name] = _stored(reads, [*shape[:2], 32 * shape[2]]).mT
        elif files.dtypes[name] in _BYTE_LEVELS and not name.endswith(
            ("_zero_point", "_scale", "_scale_inv")
        ):
            scales = next((each for each in (f"{name}_scale", f"{name}_scale_inv") if each in shapes), None)
            if not scales:
                raise EngineStartError(
                    f"{name} is {files.dtypes[name]}, and the checkpoint has no scales for it."
                )
            if "F" not in files.dtypes[scales]:
                raise EngineStartError(f"{scales} is {files.dtypes[scales]}, and scales must be floats.")
            taken.update((name, scales, f"{name}_zero_point"))
            weights[name] = _stored(
                [partial(_bytes, files, scheme, name, scales, e) for e in _experts(shape)], shape
            )
    return weights | {name: _plain(files, name) for name in shapes if name not in taken}


def _plain(files: SafetensorsFiles, name: str) -> torch.Tensor:
    shape = files.shapes[name]
    is_matrix = len(shape) == 2 or (len(shape) == 3 and shape[1] > 1)  # [out, 1, taps] is a convolution
    if not (is_matrix and files.dtypes[name] in _FLOATS):
        return files.read(name)
    return _stored(
        [partial(_floats, files, name, each) for each in _experts(shape)], shape, is_quantised=False
    )


def _experts(shape: list[int]) -> list[int | None]:
    return [*range(shape[0])] if len(shape) == 3 else [None]


def _stored(
    reads: Iterable[Callable[[Block], Matrix]], shape: list[int], is_quantised: bool = True
) -> StoredWeight:
    return StoredWeight([Source.in_file(read, shape, is_quantised) for read in reads], shape)


def _floats(files: SafetensorsFiles, name: str, expert: int | None, block: Block) -> torch.Tensor:
    return files.read(name, expert, *block)


def _bytes(
    files: SafetensorsFiles, scheme: Scheme, name: str, scales: str, expert: int | None, block: Block
) -> Quantised:
    codes, levels = files.read(name, expert, *block).view(torch.uint8), _BYTE_LEVELS[files.dtypes[name]]
    zeros = files.read_if_present(f"{name}_zero_point")
    return _Scales(scheme, files.shapes[name][-2:], files.read(scales, expert), zeros).of(
        codes, levels, block
    )


def _packed(files: SafetensorsFiles, scheme: Scheme, module: str, shape: list[int], block: Block) -> Matrix:
    """compressed-tensors adds half the range to its signed codes and zero points."""
    name = f"{module}.weight_packed"
    bits = 4 if files.shapes[name][1] == ceil(shape[1] / 8) else 8
    stored_zeros, zeros = files.read_if_present(f"{module}.weight_zero_point"), None
    if stored_zeros is not None:
        zeros = _fields(stored_zeros.T, bits).T[: shape[0]]

    def read_codes(block: Block) -> torch.Tensor:
        words, own = _words_with(block.columns, bits)
        return _fields(files.read(name, None, block.rows, words), bits)[:, own]

    scales = _Scales(scheme, shape, files.read(f"{module}.weight_scale"), zeros)
    return _unsigned(read_codes, bits, scales, files.read_if_present(f"{module}.weight_g_idx"), block)


def _gptq(files: SafetensorsFiles, scheme: Scheme, module: str, shape: list[int], block: Block) -> Matrix:
    bits, zeros = scheme.get("bits", 4), files.read(f"{module}.qzeros")
    if "gptq_v2" not in (scheme.get("checkpoint_format"), scheme.get("format")):
        zeros += 0x11111111 if bits == 4 else 0x01010101  # the first version stores each one less

    def read_codes(block: Block) -> torch.Tensor:
        words, own = _words_with(block.columns, bits)
        return _fields(files.read(f"{module}.qweight", None, words, block.rows).T, bits)[:, own]

    scales = _Scales(scheme, shape, files.read(f"{module}.scales").T, _fields(zeros, bits).T)
    return _unsigned(read_codes, bits, scales, files.read_if_present(f"{module}.g_idx"), block)


def _awq(files: SafetensorsFiles, scheme: Scheme, module: str, shape: list[int], block: Block) -> Matrix:
    def in_order(words: torch.Tensor) -> torch.Tensor:
        return torch.unflatten(_fields(words, 4), 1, (-1, 8))[..., _AWQ_ORDER].flatten(1).T

    def read_codes(block: Block) -> torch.Tensor:
        words, own = _words_with(block.rows, 4)
        return in_order(files.read(f"{module}.qweight", None, block.columns, words))[own]

    scales = _Scales(
        scheme, shape, files.read(f"{module}.scales").T, in_order(files.read(f"{module}.qzeros"))
    )
    return _unsigned(read_codes, 4, scales, None, block)


def _mxfp4(files: SafetensorsFiles, name: str, expert: int, block: Block) -> Matrix:
    codes = _fields(files.read(f"{name}_blocks", expert, block.rows).flatten(1), 4)
    scales = (files.read(f"{name}_scales", expert, block.rows).float() - 127).exp2() / 2
    return columns_of(Quantised(codes, FP4_LEVELS, 32, scales), block.columns)


def _words_with(fields: range, bits: int) -> tuple[range, slice]:
    """The 32-bit words that hold these bit fields, and the fields' slice once those words are unpacked."""
    first, skipped = divmod(fields.start, 32 // bits)
    return range(first, ceil(fields.stop * bits / 32)), slice(skipped, skipped + len(fields))


def _fields(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Splits each row's words into unsigned numbers, the lowest bits first."""
    data = words.flatten().view(torch.uint8).view(len(words), -1)
    return data if bits == 8 else torch.stack((data & 15, data >> 4), dim=2).flatten(1)


@dataclass(frozen=True)
class _Scales:
    """The scales of a whole matrix: per tensor, per row, per group or per block."""

    scheme: Scheme
    shape: list[int]
    scales: torch.Tensor
    zeros: torch.Tensor | None

    def of(self, codes: torch.Tensor, levels: torch.Tensor, block: Block) -> Quantised:
        """One block of the matrix, from that block's `codes`."""
        scales = self.scales.float().view(-1, self.scales.shape[1] if self.scales.ndim == 2 else 1)
        rows, columns = map(self._span, self.shape, scales.shape)
        group, groups = groups_of(block.columns, columns)
        own = torch.arange(block.rows.start, block.rows.stop)[:, None] // rows, groups
        offsets = None
        if self.zeros is not None and self.zeros.float().any():
            offsets = (-self.zeros.float().reshape(scales.shape) * scales)[own]
        return Quantised(codes.contiguous(), levels, group, scales[own], offsets)

    def _span(self, size: int, count: int) -> int:
        """How many rows or columns share a scale.

        Prefers the config's figure, as the last group may be short.
        """
        declared = [self.scheme.get("group_size"), *(self.scheme.get("weight_block_size") or ())]
        for group in (self.scheme.get("config_groups") or {}).values():
            weights = group.get("weights") or {}
            declared += [weights.get("group_size"), *(weights.get("block_structure") or ())]
        return next(
            (int(each) for each in declared if each and ceil(size / each) == count > 1), ceil(size / count)
        )


def _unsigned(
    read_codes: Callable[[Block], torch.Tensor],
    bits: int,
    scales: _Scales,
    group_of_input: torch.Tensor | None,
    block: Block,
) -> Matrix:
    """Builds a matrix from unsigned codes. Without zero points, the middle code stands for zero."""
    zeros = (
        torch.full(scales.scales.shape, 2.0 ** (bits - 1)) if scales.zeros is None else scales.zeros.float()
    )

    def scaled(codes: torch.Tensor, block: Block) -> Quantised:
        if bits == 4:
            return replace(scales, zeros=zeros).of(codes, INT4_LEVELS, block)
        return replace(scales, zeros=zeros - 128).of(codes ^ 128, INT8_LEVELS, block)

    if group_of_input is None or (group_of_input.diff() >= 0).all():
        return scaled(read_codes(block), block)
    # With GPTQ's act-order, a group's inputs are scattered, so whole rows must be read.
    rows, order = block._replace(columns=range(scales.shape[1])), group_of_input.argsort(stable=True)
    return columns_of(replace(scaled(read_codes(rows)[:, order], rows), input_order=order), block.columns)
