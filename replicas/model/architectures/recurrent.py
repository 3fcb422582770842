"""Short convolutions, gated DeltaNet and Mamba 2, as recurrences over a ragged batch.

transformers has no interface for these layers, but every model calls functions of the same few names, which
we patch. The scans are still transformers' own, so they use flash-linear-attention's or mamba-ssm's kernels
if those are installed.
"""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn.functional import softplus
from transformers.activations import ACT2FN

from replicas.model.architectures.mixing import Mixers

_CHUNK = 64
_Step = tuple[torch.Tensor, torch.Tensor]


def route_recurrent_layers(model: nn.Module) -> None:
    """Patches the model's Python modules. A forward pass without `mixers` still runs the originals."""
    patches: dict[str, Callable[..., Any]] = {
        "causal_conv1d_forward": _convolve,
        "torch_chunk_gated_delta_rule": _delta_rule,
        "mamba2_scan_forward": _mamba2,
    }
    for code in filter(None, map(inspect.getmodule, set(map(type, model.modules())))):
        for name, ours in patches.items():
            if (original := getattr(code, name, None)) and not isinstance(original, _Patch):
                setattr(code, name, _Patch(code, original, ours))


class _Patch:
    def __init__(self, code: ModuleType, original: Callable[..., Any], ours: Callable[..., Any]) -> None:
        self._code, self._original, self._ours = code, original, ours

    def __call__(self, *args: Any, mixers: Mixers | None = None, **kwargs: Any) -> Any:
        return self._ours(mixers, self._code, *args, **kwargs) if mixers else self._original(*args, **kwargs)


def _chunk_size(mixers: Mixers, inputs: torch.Tensor) -> int:
    """A scan pads its inputs to whole chunks, so a short run gets as short a chunk as the kernels allow."""
    return min(_CHUNK, max(inputs.shape[1], mixers.min_scan_chunk))


def _convolve(
    mixers: Mixers,
    code: Any,
    conv1d: nn.Conv1d,
    hidden_states: torch.Tensor,
    cache: None,
    layer_idx: int,
    activation: str | None = None,
    **_: Any,
) -> torch.Tensor:
    """Takes and returns [1, channel, token]. The state is the last (kernel size - 1) inputs."""
    taps = conv1d.weight[:, 0].T
    reach = len(taps) - 1

    def recurrence(states: torch.Tensor, lengths: torch.Tensor, inputs: torch.Tensor) -> _Step:
        joined = torch.cat((states, inputs), dim=1)
        outputs = joined[:, reach:] * taps[reach]
        for back in range(reach):
            outputs.addcmul_(joined[:, back : back - reach], taps[back])
        last = lengths[:, None] + torch.arange(reach, device=lengths.device)
        return outputs if conv1d.bias is None else outputs + conv1d.bias, joined.take_along_dim(
            last[..., None], 1
        )

    convolved = mixers.scan(recurrence, (reach, conv1d.in_channels), hidden_states[0].T)
    result: torch.Tensor = ACT2FN[activation](convolved) if activation else convolved
    return result.T[None]


def _delta_rule(
    mixers: Mixers,
    code: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Padding has no decay and a `beta` of zero, so it leaves the state alone."""

    def recurrence(states: torch.Tensor, _: torch.Tensor, *inputs: torch.Tensor) -> _Step:
        value, query, key, g, beta = inputs
        tokens, chunk = value.shape[1], _chunk_size(mixers, value)
        rule = code.torch_recurrent_gated_delta_rule if tokens == 1 else code.torch_chunk_gated_delta_rule
        step: _Step = rule(
            query,
            key,
            value,
            g=g,
            beta=beta,
            initial_state=states,
            output_final_state=True,
            use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
            **({"chunk_size": chunk} if 1 < chunk < _CHUNK else {}),
        )
        return step

    state = value.shape[2], key.shape[3], value.shape[3]
    return mixers.scan(recurrence, state, value[0], query[0], key[0], g[0], beta[0])[None], None


def _mamba2(
    mixers: Mixers,
    code: Any,
    layer: Any,
    hidden_states: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor,
    dt: torch.Tensor,
    cache: None,
    **_: Any,
) -> torch.Tensor:
    """Padding has a time step of zero, so it leaves the state alone."""
    a = -layer.A_log.float().exp()

    def recurrence(states: torch.Tensor, _: torch.Tensor, *inputs: torch.Tensor) -> _Step:
        x, dt, b, c = inputs
        if x.shape[1] == 1:
            x, dt = x[:, 0], dt[:, 0, :, None]
            b, c = (each[:, 0].float().repeat_interleave(len(a) // layer.n_groups, dim=1) for each in (b, c))
            states.mul_((dt * a[:, None]).exp()[..., None]).addcmul_((dt * x)[..., None], b[:, :, None])
            return ((states @ c[..., None])[..., 0] + x * layer.D[:, None])[:, None], states
        chunk = _chunk_size(mixers, x)
        step: _Step = code.mamba2_chunk_scan(
            x, dt, a, b, c, chunk_size=chunk, D=layer.D, initial_states=states, return_final_states=True
        )
        return step

    dt = softplus(dt[0].float() + layer.dt_bias).clamp(*layer.time_step_limit)
    x = hidden_states[0].unflatten(1, (layer.num_heads, layer.head_dim))
    b, c = (each[0].unflatten(1, (layer.n_groups, layer.ssm_state_size)) for each in (b, c))
    return mixers.scan(recurrence, (*x.shape[1:], layer.ssm_state_size), x, dt, b, c).flatten(1)[None]
