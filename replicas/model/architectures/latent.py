"""DeepSeek's multi-head latent attention (MLA), computed on the compressed keys and values.

The up-projection is absorbed into the queries and applied to the output instead. So the KV cache holds one
short vector for each token, which all heads share.
"""

from typing import Any

import torch
from torch import nn

from replicas.model.checkpoints.stored import unpacked


def is_latent(module: nn.Module) -> bool:
    return hasattr(module, "expand_kv")


class LatentProjection(nn.Module):
    def __init__(self, attention: Any) -> None:
        super().__init__()
        sizes = attention.qk_nope_head_dim, attention.v_head_dim
        to_keys, to_values = (
            unpacked(attention.kv_b_proj.weight).unflatten(0, (-1, sum(sizes))).split(sizes, 1)
        )
        self.to_keys, self.to_values = nn.Buffer(to_keys), nn.Buffer(to_values)

    def absorb(self, queries: torch.Tensor) -> torch.Tensor:
        """Takes and returns [token, head, size]. The rotated part of a query is left as it is."""
        plain = self.to_keys.shape[1]
        absorbed = torch.einsum("thk,hkl->thl", queries[..., :plain], self.to_keys)
        return torch.cat((absorbed, queries[..., plain:]), dim=2)

    def expand(self, attended: torch.Tensor) -> torch.Tensor:
        return torch.einsum("thl,hvl->thv", attended[..., : self.to_values.shape[2]], self.to_values)


def use_latent_cache(model: nn.Module) -> None:
    for attention in filter(is_latent, list(model.modules())):
        attention.latent = LatentProjection(attention)
        del attention.kv_b_proj
        vars(attention)["expand_kv"] = _join


def _join(compressed: torch.Tensor, rotated: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    keys = torch.cat((compressed, rotated), dim=-1)
    return keys, keys
