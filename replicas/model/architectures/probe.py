"""Finds a model's KV cache and state shapes, by running two tokens through it without weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig

from replicas.model.architectures.experts import is_experts
from replicas.model.architectures.latent import is_latent, use_latent_cache
from replicas.model.architectures.mixing import call_attend, run_packed
from replicas.model.architectures.recurrent import route_recurrent_layers
from replicas.model.architectures.sharding import shard, split_of
from replicas.model.architectures.towers import auto_class, drop_other_towers
from replicas.model.architectures.unsupported import UnsupportedError
from replicas.model.caches.paged import AttentionSpec
from replicas.model.caches.recurrent import Recurrence, StateShape
from replicas.parallel.ranks import Ranks

_PROBE_NAME = "gramserve_probe"
_TOKENS = 2
# The tensors that a layer may pass to attention. Ignoring any other would silently change the result.
_KNOWN_TENSORS = {"attention_mask", "position_ids", "logits_to_keep", "s_aux"}


def probe(
    config: PreTrainedConfig, max_model_len: int, ranks: Ranks | None = None
) -> tuple[list[AttentionSpec], list[StateShape]]:
    """The attention specs and state shapes, in layer order. With `ranks`, those of one rank's shard."""
    model, observer = _skeleton(config, ranks), _Observer(max_model_len)
    model.get_input_embeddings().register_forward_hook(
        lambda _, __, embedded: embedded.index_fill(1, torch.tensor(0), torch.nan)
    )
    with torch.inference_mode(), _SkipMatmuls():
        positions = torch.arange(_TOKENS)
        logits = run_packed(model, positions, positions, positions, observer)
    if not observer.attention:
        raise UnsupportedError("state-space layers alone, or attention that bypasses the AttentionInterface")
    _require_unmixed(logits)
    return observer.attention, observer.states


class _Observer:
    min_scan_chunk = 1

    def __init__(self, max_model_len: int) -> None:
        self.attention: list[AttentionSpec] = []
        self.states: list[StateShape] = []
        self._attended_to: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._max_model_len = max_model_len

    def attend(
        self, module: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, **extras: Any
    ) -> torch.Tensor:
        if others := {name for name, extra in extras.items() if torch.is_tensor(extra)} - _KNOWN_TENSORS:
            raise UnsupportedError(f"biased or sparse attention ({', '.join(sorted(others))})")
        if not getattr(module, "is_causal", True):
            raise UnsupportedError("bidirectional attention")
        if not hasattr(extras["attention_mask"], "window"):
            raise UnsupportedError("attention masks of its own")
        _, kv_heads, tokens, size = keys.shape
        if tokens != _TOKENS or values.shape[:3] != keys.shape[:3] or values.shape[3] > size:
            raise UnsupportedError("keys and values that do not match its tokens or each other")
        _require_unmixed(*(each[0].transpose(0, 1) for each in (queries, keys, values)))
        window = extras["attention_mask"].window
        sharers = (layer for layer, (k, v) in enumerate(self._attended_to) if k is keys and v is values)
        spec = AttentionSpec(
            heads=queries.shape[1],
            kv_heads=kv_heads,
            head_size=size,
            scale=float(extras.get("scaling") or queries.shape[3] ** -0.5),
            window=window if window and window < self._max_model_len else None,
            softcap=extras.get("softcap"),
            is_latent=is_latent(module),
            shares_kv_with=next(sharers, None),
        )
        if spec.shares_kv_with is not None and self.attention[spec.shares_kv_with].window != spec.window:
            raise UnsupportedError("keys and values that are shared between windows of different sizes")
        self.attention.append(spec)
        self._attended_to.append((keys, values))
        return torch.zeros(1, tokens, spec.heads, module.v_head_dim if spec.is_latent else values.shape[3])

    def scan(self, recurrence: Recurrence, state: StateShape, *inputs: torch.Tensor) -> torch.Tensor:
        _require_unmixed(*inputs)
        self.states.append(state)
        return torch.zeros_like(inputs[0])


def _require_unmixed(*by_token: torch.Tensor) -> None:
    """Detects token mixing outside our hooks.

    The first token's embedding is NaN and our hooks return zeros, so NaN can reach the second token only
    through a layer that we do not know.
    """
    if any(each[-1].isnan().any() for each in by_token):
        raise UnsupportedError("a kind of recurrent or convolutional layer that it does not know")


def _mask(
    mask_function: Callable[..., torch.Tensor], config: Any, local_size: int | None = None, **_: Any
) -> torch.Tensor:
    """Records the window that a layer really has. A config may name a window that the model ignores."""
    batch, head, first_token, second_token = torch.tensor([0, 0, 0, 1])
    if mask_function(batch, head, first_token, second_token):
        raise UnsupportedError("bidirectional attention")
    if local_size and local_size == getattr(config, "attention_chunk_size", None):
        raise UnsupportedError("chunked attention")
    mask = torch.zeros(1, 1, _TOKENS, _TOKENS)
    vars(mask)["window"] = local_size
    return mask


AttentionInterface.register(_PROBE_NAME, call_attend)
AttentionMaskInterface.register(_PROBE_NAME, _mask)


def _skeleton(config: PreTrainedConfig, ranks: Ranks | None) -> Any:
    with torch.device("meta"):
        model = auto_class(config).from_config(config, dtype=torch.float32, attn_implementation=_PROBE_NAME)
    drop_other_towers(model)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            one_value = torch.ones((), dtype=parameter.dtype).expand(parameter.shape)
            setattr(module, name, nn.Parameter(one_value, requires_grad=False))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros_like(buffer, device="cpu"))
        if is_experts(module):
            module.forward = lambda hidden, *_, **__: hidden
    if ranks:
        shard(model, ranks)
        for path, module in list(model.named_modules()):
            if isinstance(module, nn.Linear) and (split := split_of(module)):
                model.set_submodule(path, split.around(module))
    route_recurrent_layers(model)
    use_latent_cache(model)
    return model.eval()


class _SkipMatmuls(TorchFunctionMode):
    """Makes linear layers return zeros, or NaN in a row with NaN, without materialising the weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear:
            inputs, weight = args[:2]
            return inputs.sum(-1, keepdim=True) * inputs.new_zeros(len(weight))
        return func(*args, **kwargs or {})
