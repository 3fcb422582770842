"""How much of a GPU's free memory the KV cache can take.

Graphs hold the cache's address, so it must exist before they do. What they will need is therefore reckoned,
generously, rather than measured.
"""

from typing import NamedTuple

from transformers import PreTrainedConfig

from replicas.sampling.sampler import sampling_bytes
from replicas.settings import EngineSettings

# For cuBLAS's workspaces, loaded kernels, the graphs themselves and the allocator's rounding.
_OVERHEAD = 1 << 30
# What CUDA itself takes for each process, which torch does not count.
_CONTEXT = 1 << 29
_FLOAT = 4
# Logits in the model's dtype and in float32, for graphed steps and for the others.
_COPIES_OF_LOGITS = 4
# What transformers' own code needs cannot be reckoned: a mixture of experts may copy their weights.
_GENERAL_PATH_SHARE = 0.8


class Memory(NamedTuple):
    total: int
    free: int
    held: int
    """By this process's tensors."""

    def free_within(self, share: float) -> int:
        """A share is of the total, so it does not matter which of a GPU's models starts first."""
        return min(self.free, int(share * self.total) - self.held - _CONTEXT)


def room_for_cache(free: int, config: PreTrainedConfig, settings: EngineSettings, is_fused: bool) -> int:
    """`free` is in bytes, with the weights in place."""
    config = config.get_text_config()
    logits = _COPIES_OF_LOGITS * settings.max_logit_rows * config.vocab_size * _FLOAT
    room: int = free - _OVERHEAD - logits - sampling_bytes(settings.max_logit_rows, config.vocab_size)
    if not is_fused:
        return max(0, int(room * _GENERAL_PATH_SHARE))
    # One layer's activations are alive at a time. Graphs keep theirs apart from those of other steps.
    activations: int = (
        settings.max_step_tokens * (3 * config.intermediate_size + 16 * config.hidden_size) * _FLOAT
    )
    return max(0, room - 2 * activations)
